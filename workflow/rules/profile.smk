rule profile:
    """Records a few steps of each point under each profiler, and keeps the raw files."""
    input:
        features=sweep.features,
        prepared=sweep.index("prepare"),
        earlier=sweep.before_profiles,
        shared=sweep.sharing("profile"),
    output:
        sweep.result("index/profile/{comparison}.json"),
    log:
        sweep.result("logs/profile/{comparison}.log"),
    conda:
        sweep.own_environment
    threads: sweep.all_cores
    resources:
        **sweep.slurm_resources("profile"),
    params:
        script=sweep.script("profile.py"),
    shell:
        "exec {params.script:q} {log:q} {wildcards.comparison:q}"


rule parse:
    """Reads raw profiles, and the logs and profiles under `imports`. It needs no GPU."""
    input:
        captured=sweep.index("profile"),
        shared=sweep.sharing("parse"),
    output:
        sweep.result("index/parse/{comparison}.json"),
    log:
        sweep.result("logs/parse/{comparison}.log"),
    localrule: True
    conda:
        sweep.own_environment
    params:
        script=sweep.script("parse.py"),
    shell:
        "exec {params.script:q} {log:q} {wildcards.comparison:q}"
