rule extract:
    """A dataset becomes memory-mapped features, in results/features."""
    output:
        sweep.result("index/extract/{dataset}.json"),
    log:
        sweep.result("logs/extract/{dataset}.log"),
    conda:
        sweep.own_environment
    threads: sweep.all_cores
    resources:
        **sweep.slurm_resources("extract"),
    params:
        script=sweep.script("extract.py"),
    shell:
        "exec {params.script:q} {log:q} {wildcards.dataset:q}"
