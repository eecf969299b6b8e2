name: stepbench gate
description: Fails a pull request unless its training is shown to be no slower, with the same mathematics.
inputs:
  config:
    description: "The config file. It has an experiment with `fail_on: slower`."
    default: gate.yaml
  python:
    description: The Python that has your torch. stepbench is installed into it.
    default: python
  comment:
    description: Whether to leave the answer as a comment on the pull request.
    default: "true"
  token:
    description: "The token for that comment. It needs `pull-requests: write`."
    default: ${{ github.token }}
outputs:
  exit-status:
    description: 0 if the gate passes, 1 if it fails, 2 for bad input, and 3 if it is undecided.
    value: ${{ steps.gate.outputs.exit-status }}
  results:
    description: The folder with report.html, summary.json and benchmark.json.
    value: ${{ steps.gate.outputs.results }}
runs:
  using: composite
  steps:
    - name: Install stepbench
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
      run: '"$PYTHON" -m pip install --quiet "$GITHUB_ACTION_PATH"'

    # A job that is run again must add to the earlier rounds. A fresh start each time would pass by luck.
    - name: Restore the rounds of earlier attempts
      uses: actions/cache/restore@v4
      with:
        path: stepbench-gate
        key: stepbench-${{ inputs.config }}-${{ github.sha }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: stepbench-${{ inputs.config }}-${{ github.sha }}-

    - name: Measure
      id: gate
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        CONFIG: ${{ inputs.config }}
      run: |
        status=0
        "$PYTHON" -P -m stepbench run "$CONFIG" --results stepbench-gate || status=$?
        if [ "$status" = 0 ] && ! grep -q '"goal":"not_slower"' stepbench-gate/summary.json; then
          echo "::error::The config has no gate. Add fail_on: slower to an experiment."
          status=2
        fi
        echo "exit-status=$status" >> "$GITHUB_OUTPUT"
        echo "results=stepbench-gate" >> "$GITHUB_OUTPUT"

    - name: Keep the rounds for a later attempt
      if: always()
      uses: actions/cache/save@v4
      with:
        path: stepbench-gate
        key: stepbench-${{ inputs.config }}-${{ github.sha }}-${{ github.run_id }}-${{ github.run_attempt }}

    - name: Show the answer
      shell: bash
      env:
        STATUS: ${{ steps.gate.outputs.exit-status }}
        PULL_REQUEST: ${{ inputs.comment == 'true' && github.event.pull_request.number || '' }}
        MARK: <!-- stepbench ${{ github.job }} ${{ inputs.config }} -->
        GH_TOKEN: ${{ inputs.token }}
      run: |
        # The files may be those of an earlier attempt, if this one has ended without an answer.
        if grep -qs "\"exit_status\":$STATUS," stepbench-gate/summary.json; then
          cat stepbench-gate/summary.md >> "$GITHUB_STEP_SUMMARY"
          comment=$(cat stepbench-gate/comment.md)
        else
          comment="**stepbench has no answer.** The job's log says why."
        fi
        # All workflows comment as one user, so the mark tells which comment is ours to replace.
        post() {
          local issues="repos/$GITHUB_REPOSITORY/issues" body="$MARK"$'\n'"$comment" ours
          ours=$(gh api "$issues/$PULL_REQUEST/comments" --paginate --jq '.[] | select(.body | startswith(env.MARK)) | .id' | tail -1)
          if [ -n "$ours" ]; then
            gh api "$issues/comments/$ours" --silent --method PATCH --raw-field "body=$body"
          else
            gh api "$issues/$PULL_REQUEST/comments" --silent --raw-field "body=$body"
          fi
        }
        if [ -n "$PULL_REQUEST" ]; then
          post || echo "::warning::The comment was not posted. It needs gh, and a token with pull-requests: write."
        fi
        exit "$STATUS"
