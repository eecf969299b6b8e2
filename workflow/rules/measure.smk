# A comparison is an experiment, or its share on one machine. Stored runs are never an output, since Snakemake
# deletes outputs: each job leaves an index of the stored results that it stands for. A job waits for the same
# rule's job of an earlier comparison with which it shares a point.


rule prepare:
    """The batch search, GEMM tuning and the machine card."""
    input:
        features=sweep.features,
        shared=sweep.sharing("prepare"),
    output:
        sweep.result("index/prepare/{comparison}.json"),
    log:
        sweep.result("logs/prepare/{comparison}.log"),
    conda:
        sweep.own_environment
    threads: sweep.all_cores
    resources:
        **sweep.slurm_resources("prepare"),
    params:
        script=sweep.script("prepare.py"),
    shell:
        "exec {params.script:q} {log:q} {wildcards.comparison:q}"


rule measure:
    """Times the points in rounds until each is settled. It holds its devices throughout."""
    input:
        features=sweep.features,
        prepared=sweep.index("prepare"),
        shared=sweep.sharing("measure"),
    output:
        sweep.result("index/measure/{comparison}.json"),
    log:
        sweep.result("logs/measure/{comparison}.log"),
    priority: 1
    conda:
        sweep.own_environment
    threads: sweep.all_cores
    resources:
        **sweep.slurm_resources("measure"),
    params:
        script=sweep.script("measure.py"),
    shell:
        "exec {params.script:q} {log:q} {wildcards.comparison:q}"


rule parity:
    """Sketches each point's loss, gradients and updates, to be compared with its baseline's."""
    input:
        features=sweep.features,
        measured=sweep.index("measure"),
        shared=sweep.sharing("parity"),
    output:
        sweep.result("index/parity/{comparison}.json"),
    log:
        sweep.result("logs/parity/{comparison}.log"),
    conda:
        sweep.own_environment
    threads: sweep.all_cores
    resources:
        **sweep.slurm_resources("parity"),
    params:
        script=sweep.script("parity.py"),
    shell:
        "exec {params.script:q} {log:q} {wildcards.comparison:q}"
