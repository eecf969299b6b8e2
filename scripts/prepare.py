from stepbench.pipeline import stages
from stepbench.pipeline.job import running

if __name__ == "__main__":
    with running("prepare") as job:
        stages.run_passes(job, "prepare")
