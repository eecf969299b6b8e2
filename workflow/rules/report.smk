rule tables:
    """Intervals, verdicts, parity and kernels, as CSV files."""
    input:
        measured=sweep.indexes("measure"),
        checked=sweep.indexes("parity"),
        parsed=sweep.indexes("parse"),
    output:
        expand("results/tables/{table}.csv", table=sweep.tables),
        "results/index/tables.json",
    log:
        "results/logs/tables.log",
    localrule: True
    conda:
        sweep.own_environment
    params:
        script=sweep.script("tables.py"),
    shell:
        "exec {params.script:q} {log:q}"


rule plots:
    """Each experiment's plots, as SVG and PNG."""
    input:
        "results/index/tables.json",
    output:
        directory("results/plots"),
        "results/index/plots.json",
    log:
        "results/logs/plots.log",
    localrule: True
    conda:
        sweep.own_environment
    params:
        script=sweep.script("plots.py"),
    shell:
        "exec {params.script:q} {log:q}"


rule report:
    """One page that works offline, and its conclusions as Markdown. It also prints the conclusions."""
    input:
        "results/index/tables.json",
        "results/index/plots.json",
    output:
        "results/report.html",
        "results/summary.md",
        "results/index/report.json",
    log:
        "results/logs/report.log",
    localrule: True
    conda:
        sweep.own_environment
    params:
        script=sweep.script("report.py"),
    shell:
        "exec {params.script:q} {log:q}"


rule check:
    """Fails the sweep, once the report is written, if a run failed or is missing."""
    input:
        "results/index/report.json",
    output:
        "results/index/check.json",
    log:
        "results/logs/check.log",
    localrule: True
    conda:
        sweep.own_environment
    params:
        script=sweep.script("check.py"),
    shell:
        "exec {params.script:q} {log:q}"
