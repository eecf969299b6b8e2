"""A guarded program sees what it would see alone, and the real files stay as they are.

The expected output of each program is that of the same program, without the guard, on a copy of the files.
"""

import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import h5py
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from guarded import fingerprint, run_guarded
from stepbench.guard import calls, prepared
from stepbench.guard.caches import caches
from stepbench.guard.layers import SUFFIX
from stepbench.worker import guard_client
from sweeps import wait_until

LISTING = "find . -printf '%y %m %p %l\\n' | sort; find . -type f | sort | xargs -r cksum"
SHELL = {
    "writing": "echo new > best.pt; echo more >> log; : > out/1/state; echo x > fresh; cat best.pt log fresh",
    "deleting": "rm -rf out; rm log; ls; mkdir out; ls out; cat log; rmdir data",
    "renaming": "mv out kept; mv best.pt kept/1/; mv log best.pt; cat kept/*/* *.pt; echo x >> kept/2/*",
    "links": "echo x > latest/state; ln -sfn out/1 latest; ln log same; echo y >> same; cat latest/* log",
    "a neighbour": "echo x > ../outputs/figure; cat ../outputs/*; rm -r ../outputs; ls ..",
    "metadata": "chmod 600 best.pt; chmod 700 out; touch -d 2001-02-03 log; date -r log +%F; "
    "truncate -s 2 data/a",
    "a folder of its own": "mkdir -p new/deep; cd new/deep; echo x > f; cat ../../log f; cd ..; ls -R; cd ..",
    "a program of its own": "printf '#!/bin/sh\\necho ran $1\\n' > go; chmod +x go; ./go 1; "
    "cp /bin/echo e; ./e 2",
    "a pipe": "mkfifo p; echo through > p & cat p; wait; rm p",
    "tools": "tar cf a.tar out; rm -r out; tar xf a.tar; rm a.tar; sed -i s/e/E/ log; "
    "cp -r out copy; gzip -n data/a",
    "errors": "mkdir out; rmdir out; mv data out/1/state; cat none; echo > none/x; echo > out; ln -s a log",
    "descriptors": "exec 3< best.pt; echo x > /proc/self/fd/3; cat best.pt; umask 77; >u",
}
PYTHON = {
    "resolved paths": """
for path in (Path('best.pt').resolve(), os.path.realpath('latest/state'), '../outputs/figure'):
    Path(path).write_text('x'); print(Path(path).read_text())
shutil.rmtree('out'); print(sorted(os.listdir()))""",
    "sqlite": """
import sqlite3
with sqlite3.connect('runs.db') as db:
    db.execute('pragma journal_mode=wal'); db.execute('delete from runs where n > 1')
print(sqlite3.connect('runs.db').execute('select * from runs').fetchall()); os._exit(0)""",
    "h5py": """
import h5py
with h5py.File('rows.h5', 'a') as file: file['more'] = [4]
print(list(h5py.File('rows.h5'))); os.remove('rows.h5')""",
    "a mapped file": """
import mmap
with open('best.pt', 'r+b') as file: mmap.mmap(file.fileno(), 0)[:2] = b'XX'
print(open('best.pt').read())""",
    "a descriptor that was opened for reading": """
file = os.open('best.pt', os.O_RDONLY); os.fchmod(file, 0o600); os.utime(file, (1, 1))
folder = os.open('out', os.O_RDONLY); os.unlink('1/state', dir_fd=folder)
print(os.stat('best.pt').st_mtime)""",
    "a temporary file that moves into place": """
import tempfile
file, name = tempfile.mkstemp(); os.write(file, b'new'); shutil.move(name, 'best.pt')
os.replace('log', away := tempfile.mkdtemp() + '/log'); print(open(away).read()); shutil.rmtree(away[:-4])""",
    "a working folder of its own": """
home = Path.cwd(); os.makedirs('new/deep'); os.chdir('new/deep')
print(Path.cwd().relative_to(home), open(os.path.relpath(home / 'log')).read())""",
    "signals": """
import signal, socket
signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 2e-4, 2e-4)
server = socket.socket(socket.AF_UNIX); server.bind('s'); server.listen()
for _ in range(150):
    os.mkdir('d'); os.rename('d', 'e'); os.rmdir('e'); os.listdir(); assert os.path.exists('log')
    client = socket.socket(socket.AF_UNIX); client.connect('s'); client.getpeername(); server.accept()
    os.mkdir('d'); os.chdir('d'); socket.socket(socket.AF_UNIX).bind('t'); os.remove('t')
    os.chdir('..'); os.rmdir('d')
signal.setitimer(signal.ITIMER_REAL, 0)""",
    "sockets and shared memory": """
import multiprocessing, socket
from multiprocessing.shared_memory import SharedMemory
with multiprocessing.Manager() as manager: print(manager.list([1])[0], multiprocessing.Lock().acquire())
made = SharedMemory(create=True, size=8)
same = SharedMemory(made.name); same.buf[0] = 7; print(made.buf[0]); made.unlink()
server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
server.bind('s'); server.listen(); client.connect('s')
client.send(b'x'); print(server.accept()[0].recv(1))""",
}
PRELUDE = "import os, shutil\nfrom pathlib import Path\n"
BEGIN = f"readlink {guard_client.QUESTION}{guard_client.TRAINING_BEGINS}/ > /dev/null"


@pytest.fixture
def project():
    for name in ("best.pt", "log", "data/a", "out/1/state", "out/2/state", "../outputs/figure"):
        (path := Path("real/project", name)).parent.resolve().mkdir(parents=True, exist_ok=True)
        path.write_text(f"the user's {name}\n")
    Path("real/project/latest").symlink_to("out/2")
    return Path("real/project")


def alone(argv):
    shutil.rmtree("copy", ignore_errors=True)
    shutil.copytree("real", "copy", symlinks=True)
    return subprocess.run(
        argv, cwd="copy/project", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


def check_against_running_alone(script, *arguments, **options):
    argv, before = ["sh", "-c", f"{BEGIN}; {script}; {LISTING}", *arguments], fingerprint("real")
    _, output, found = run_guarded(argv, "real/project", **options)
    assert fingerprint("real") == before
    assert (output, found.refusals) == (alone(argv), [])


@pytest.mark.parametrize("takes_short_cuts", [True, False])
@pytest.mark.parametrize("name", SHELL)
def test_a_shell_works_as_it_would_alone(project, name, takes_short_cuts):
    check_against_running_alone(SHELL[name], takes_short_cuts=takes_short_cuts)


@pytest.mark.parametrize("name", PYTHON)
def test_python_and_its_compiled_libraries_work_as_they_would_alone(project, name):
    with closing(sqlite3.connect(project / "runs.db")) as database:
        database.executescript("create table runs(n); insert into runs values (1), (2), (3);")
    with h5py.File(project / "rows.h5", "w") as file:
        file["rows"] = [1, 2, 3]
    # The journal of SQLite holds random numbers.
    check_against_running_alone(
        '"$0" -u -c "$1" || echo failed $$; rm -f runs.db*', sys.executable, PRELUDE + PYTHON[name]
    )


NAMES = st.sampled_from(
    ["log", "new", "out", "out/1", "out/1/state", "out/new", "latest", "latest/state", "data"]
)
ONE = st.tuples(
    st.sampled_from(["echo x >>", "echo y >", "rm", "rm -r", "rmdir", "mkdir", "cat", "ls"]), NAMES
)
TWO = st.tuples(st.sampled_from(["mv -T", "cp -rT", "ln -sT", "ln -T"]), NAMES, NAMES)


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(ONE | TWO, min_size=6, max_size=16))
def test_any_sequence_of_changes_ends_as_it_would_alone(project, commands):
    # A message of `cp` names the first clash that it meets, in the order in which the disk lists a folder.
    lines = [
        " ".join(each) + " 2> /dev/null; echo $?"
        for each in commands
        if each[0] != "cp -rT" or each[2] == "new"
    ]
    check_against_running_alone("; ".join(["true", *lines]), takes_short_cuts=len(commands) % 2)


def test_an_unchanged_file_beside_a_new_one_is_soon_reached_without_the_supervisor(project):
    code = """
import os, time
from stepbench.worker import guard_client
counters = guard_client.counters(os.environ[guard_client.GUARD])
open("fresh", "w").close()
size = os.stat("log").st_size
time.sleep(0.2)
before = counters[guard_client.BUSY_NS]
same = all(os.stat("log").st_size == size for _ in range(50))
print(size, same, counters[guard_client.BUSY_NS] - before)
"""
    _, printed, _ = run_guarded([sys.executable, "-c", code], project)
    assert printed.split() == [str((project / "log").stat().st_size), "True", "0"]


def test_a_program_that_bypasses_libc_is_redirected_too(project):
    numbers = {call.name: call.number for call in calls.CALLS}
    source = f"""import ctypes, os
call = ctypes.CDLL(None).syscall
os.write(call({numbers["openat"]}, -100, b'best.pt', os.O_WRONLY | os.O_TRUNC), b'raw')
print(call({numbers["unlinkat"]}, -100, b'log', 0))"""
    check_against_running_alone('"$0" -c "$1"', sys.executable, source)


def test_only_a_writable_folder_really_changes_and_no_link_leads_out_of_it(project):
    (project / "out/1/away").symlink_to("../../best.pt")
    script = "echo x > out/1/state; echo x > out/1/away; ln log out/1/l; echo x >> out/1/l; "
    script += "mv data out/1; rm -r out/2"
    before = fingerprint("real")
    assert run_guarded(["sh", "-ec", script], project, writable=[project / "out/1"])[0] == 0
    changed = {name for name, _ in before.items() ^ fingerprint("real").items()}
    assert changed == {f"project/out/1{name}" for name in ("", "/state", "/l", "/data", "/data/a")}


def launches(script, count=3):
    """The outputs of a point's first launches, each of which must leave the real files as they are."""
    before, layer, outputs = fingerprint("real"), f"{Path('prepared').resolve()}{SUFFIX}", []
    for _ in range(count):
        prepared.tidy(layer)
        outputs.append(run_guarded(["sh", "-c", script, sys.executable], "real/project", prepared=layer)[1])
    assert fingerprint("real") == before
    return outputs


def test_only_what_is_new_and_finished_at_the_first_step_is_kept_for_the_next_launch(project):
    script = f"""ls data; cat best.pt log out/*/state; [ -e new.log ] && echo unfinished
        [ -e data/b ] || echo prepared > data/b; mv best.pt best.old; rm -r out/1; echo x > out/2/state
        exec 3>> log 4> new.log; echo early >&3; {BEGIN}
        echo late >&3; echo trained > best.pt; echo spoilt >> data/b; cat log data/b"""
    first, second, third = launches(script)
    assert first == alone(["sh", "-c", script])
    assert second == third == first.replace("a\n", "a\nb\n", 1)


def test_a_mapped_file_is_kept_only_if_training_leaves_it_as_it_was(project):
    Path(project, "train.py").write_text(f"""
import mmap, os
print(*sorted(name for name in os.listdir() if name.endswith('.bin')))
maps = {{}}
for name in ('state.bin', 'tokens.bin'):
    with open(name, 'ab') as file: file.truncate(1)
    with open(name, 'r+b') as file: maps[name] = mmap.mmap(file.fileno(), 0)
maps['state.bin'][0] += 1
os.system({BEGIN!r})
maps['state.bin'][0] += 1
print(open('state.bin', 'rb').read()[0])""")
    assert launches('"$0" train.py') == ["\n2\n", "tokens.bin\n2\n", "tokens.bin\n2\n"]


def test_a_later_launch_sees_what_the_user_has_added_or_removed_meanwhile(project):
    script = f"echo x > data/b; ls data; {BEGIN}"
    assert launches(script, 1) == ["a\nb\n"]
    (project / "data/a").rename(project / "data/c")
    assert launches(script, 1) == ["b\nc\n"]


def test_a_name_whose_original_goes_during_the_run_can_be_used_again(project):
    Path("signals").mkdir()
    script = (
        "touch new ../../signals/up; while [ -e log ]; do sleep .05; done; mkdir data; echo x > log; cat log"
    )
    with ThreadPoolExecutor() as pool:
        run = pool.submit(run_guarded, ["sh", "-ec", script], project, ["signals"])
        wait_until(Path("signals/up").exists)
        shutil.rmtree(project / "data")
        (project / "log").unlink()
        assert run.result()[:2] == (0, "x\n")


def test_temporary_files_go_with_the_run_and_those_that_were_there_are_guarded(tmp_path):
    (mine := Path("/dev/shm", f"mine-{os.getpid()}")).write_text("data")
    try:
        script = f"echo x > {mine}; rm {mine}; echo x > {mine}.2; mktemp; mktemp -d -p /dev/shm"
        _, output, _ = run_guarded(["sh", "-ec", script])
        assert mine.read_text() == "data"
        assert [Path(name).exists() for name in (f"{mine}.2", *output.split())] == [False] * 3
    finally:
        mine.unlink()


def test_a_run_whose_supervisor_is_killed_can_change_nothing(project):
    before = fingerprint("real")
    script = "kill -9 $PPID; while kill -0 $PPID; do :; done; echo x > best.pt; echo x > new"
    code, _, _ = run_guarded(["sh", "-c", script], project)
    assert code == -9
    assert fingerprint("real") == before


def test_a_change_that_cannot_be_redirected_fails_and_is_named(project):
    os.mkfifo(project / "pipe", 0o644)
    code, _, found = run_guarded(["chmod", "600", "pipe"], project)
    assert code and (project / "pipe").stat().st_mode & 0o777 == 0o644
    assert str(project.resolve() / "pipe") in found.refusals[0] and "`writes`" in found.refusals[0]


def test_caches_are_open_but_not_the_users_work_beside_them(project):
    home, cwd = Path("home").resolve(), project.resolve()
    env = {"HOME": str(home), "HF_HOME": "..", "TRANSFORMERS_CACHE": "out", "TORCH_HOME": "../torch_home"}
    cached = ["../hub/a", "out/models--a/b", "../torch_home/c", f"{home}/.cache/huggingface/d"]
    mine = ["../outputs/figure", "../datasets/e", "out/1/state", f"{home}/.cache/nanochat/f"]
    script = 'for file; do mkdir -p "$(dirname "$file")"; echo new > "$file"; done'
    assert run_guarded(["sh", "-ec", script, "sh", *cached, *mine], cwd, caches(env, cwd))[0] == 0
    really_written = [
        name for name in (*cached, *mine) if (cwd / name).exists() and (cwd / name).read_text() == "new\n"
    ]
    assert really_written == cached


@pytest.mark.parametrize(
    ("machine", "header"),
    [("x86_64", "x86_64-linux-gnu/asm/unistd_64.h"), ("aarch64", "asm-generic/unistd.h")],
)
def test_the_numbers_of_the_calls_are_the_kernels(machine, header):
    if not (path := Path("/usr/include", header)).exists():
        pytest.skip(f"there is no {path}")
    lines = (line.split() for line in path.read_text().splitlines() if line.startswith("#define __NR"))
    numbers = {words[1].split("_", 3)[3]: int(words[2]) for words in lines if words[2].isdecimal()}
    numbers.setdefault("newfstatat", numbers.get("fstatat"))
    assert {each.name: getattr(each, machine) for each in calls.CALLS} == {
        each.name: numbers.get(each.name) if getattr(each, machine) else None for each in calls.CALLS
    }
