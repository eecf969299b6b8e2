"""Keeps a process, and all that it starts, from changing the user's files.

The kernel holds each system call that names a file, and hands it to a supervisor (seccomp user notification).
The supervisor carries the call out in a private, copy-on-write view of the file system. The run can thus
save, delete and read back as it would alone, and the real files stay as they are. That needs no root, no
namespace and no Landlock. It guards against accidents, and is no sandbox for hostile code.

This package uses only the standard library, since a supervisor starts with every run.
"""
