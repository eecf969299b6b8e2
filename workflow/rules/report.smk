rule tables:
    """Judges the stored runs. It keeps the findings for the later rules, and writes them as CSV files."""
    input:
        measured=sweep.indexes("measure"),
        checked=sweep.indexes("parity"),
        parsed=sweep.indexes("parse"),
    output:
        [sweep.result(f"tables/{table}.csv") for table in sweep.tables],
        sweep.result("index/tables.json"),
    log:
        sweep.result("logs/tables.log"),
    localrule: True
    conda:
        sweep.own_environment
    params:
        script=sweep.script("tables.py"),
    shell:
        "exec {params.script:q} {log:q}"


rule plots:
    """Each experiment's plots, as SVG and PNG. Their folder is no output, which Snakemake would delete whole."""
    input:
        sweep.result("index/tables.json"),
    output:
        sweep.result("index/plots.json"),
    log:
        sweep.result("logs/plots.log"),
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
        sweep.result("index/tables.json"),
        sweep.result("index/plots.json"),
    output:
        sweep.result("report.html"),
        sweep.result("summary.md"),
        sweep.result("index/report.json"),
    log:
        sweep.result("logs/report.log"),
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
        sweep.result("index/report.json"),
    output:
        sweep.result("index/check.json"),
    log:
        sweep.result("logs/check.log"),
    localrule: True
    conda:
        sweep.own_environment
    params:
        script=sweep.script("check.py"),
    shell:
        "exec {params.script:q} {log:q}"
