from stepbench.pipeline import stages
from stepbench.pipeline.job import running

if __name__ == "__main__":
    with running("tables") as job:
        stages.tables(job)
