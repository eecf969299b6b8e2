from stepbench.pipeline import stages
from stepbench.pipeline.job import running

if __name__ == "__main__":
    with running("check") as job:
        stages.check(job)
