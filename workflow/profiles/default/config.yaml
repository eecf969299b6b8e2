# A killed sweep resumes with the same command. stepbench's own lock, which ends with its process, refuses a
# second sweep in the same folder.
nolock: true
rerun-incomplete: true
# Run ids say what has changed, and jobs that take every core leave the default solver nothing to optimise.
rerun-triggers: mtime
scheduler: greedy
