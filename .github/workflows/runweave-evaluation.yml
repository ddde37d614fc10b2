# Runs `runweave-eval experiment` as a gate. docs/evaluation.md shows how to call it.
name: runweave evaluation

on:
  workflow_call:
    # Numbers are strings, so that an empty one leaves its flag out and money stays exact.
    inputs:
      runweave-source:
        description: "What uv installs: the path of runweave's packages/eval, or git+URL@REF#subdirectory=packages/eval."
        type: string
        required: true
      dataset:
        description: "The path of the cases, as JSON Lines, JSON, CSV or YAML."
        type: string
        required: true
      dataset-name:
        description: "The dataset's name."
        type: string
        required: true
      dataset-version:
        description: "The dataset's version."
        type: string
        required: true
      candidate-version:
        description: "The candidate's version."
        type: string
        required: true
      candidate-command:
        description: "Trusted shell text that runs one trial."
        type: string
        required: true
      candidate-build-command:
        description: "Trusted shell text that runs once, first, and gets no secret."
        type: string
      artifact-name:
        description: "The name under which the reports are uploaded."
        type: string
        default: "runweave-evaluation"
      samples:
        description: "Trials of each case."
        type: string
        default: "5"
      seed:
        description: "The seed from which each trial's is made."
        type: string
        default: "0"
      concurrency:
        description: "Trials at once."
        type: string
        default: "4"
      timeout-ms:
        description: "The time limit of each trial."
        type: string
        default: "60000"
      scorer:
        description: "exact, token-overlap or FILE.py:NAME."
        type: string
        default: "exact"
      score-threshold:
        description: "The score that passes."
        type: string
      show-stderr:
        description: "Put the candidate's stderr and the scorer's errors in the log."
        type: boolean
        default: false
      baseline:
        description: "The path of an earlier report to compare with."
        type: string
      min-pass-rate:
        description: "The least share of trials that pass."
        type: string
        default: "1"
      min-case-pass-rate:
        description: "The same, for each case's repeats."
        type: string
      min-confidence-lower-bound:
        description: "The least lower end of the 95% interval of each scorer's mean."
        type: string
      max-flaky-case-rate:
        description: "The largest share of cases that both pass and do not."
        type: string
      max-p95-latency-ms:
        description: "The largest 95th percentile of latency."
        type: string
      max-total-tokens:
        description: "The most tokens in all."
        type: string
      max-total-cost-usd:
        description: "The most dollars in all."
        type: string
      max-mean-drop:
        description: "The largest drop from the baseline in a scorer's mean."
        type: string
      max-pass-rate-drop:
        description: "The largest drop from the baseline in a scorer's pass rate."
        type: string
      max-execution-drop:
        description: "The largest drop from the baseline in the execution rate."
        type: string
      max-newly-failing:
        description: "The most cases that passed in the baseline and now do not."
        type: string
      max-removed-cases:
        description: "The most cases of the baseline that are gone."
        type: string
      min-tag-pass-rate:
        description: "TAG=N on each line: the least share of a tag's trials that pass."
        type: string
      tag:
        description: "Run only the cases with this tag."
        type: string
    secrets:
      candidate-api-key:
        required: false
      openai-api-key:
        required: false
      anthropic-api-key:
        required: false
      google-api-key:
        required: false
      dashscope-api-key:
        required: false
      ark-api-key:
        required: false

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  evaluate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@de0fac2e4500dabe0009e67214ff5f5447ce83dd # v6.0.2
        with:
          persist-credentials: false

      - uses: astral-sh/setup-uv@08807647e7069bb48b6ef5acd8ec9567f424441b # v8.1.0

      - name: Install runweave-eval
        env:
          SOURCE: ${{ inputs.runweave-source }}
        run: |
          uv venv --no-project --python '>=3.11' "$RUNNER_TEMP/runweave"
          uv pip install --python "$RUNNER_TEMP/runweave" -- "$SOURCE"

      - name: Build the candidate
        if: inputs.candidate-build-command != ''
        env:
          BUILD_COMMAND: ${{ inputs.candidate-build-command }}
        run: bash -eo pipefail -c "$BUILD_COMMAND"

      - name: Name the cache
        id: cache
        env:
          DATASET: ${{ inputs.dataset }}
          CANDIDATE_VERSION: ${{ inputs.candidate-version }}
          ARTIFACT_NAME: ${{ inputs.artifact-name }}
        run: |
          cases() { if [ -d "$DATASET" ]; then ls -- "$DATASET"; else cat -- "$DATASET"; fi; }
          hash=$({ printf '%s\0' "$CANDIDATE_VERSION" "$ARTIFACT_NAME"; cases; } | sha256sum)
          echo "prefix=runweave-eval-$GITHUB_SHA-${hash%% *}-" >>"$GITHUB_OUTPUT"

      # A saved cache never changes, so each attempt saves its own and restores the latest.
      - uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        with:
          path: ${{ runner.temp }}/trials
          key: ${{ steps.cache.outputs.prefix }}${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ${{ steps.cache.outputs.prefix }}

      - name: Evaluate
        env:
          CANDIDATE_COMMAND: ${{ inputs.candidate-command }}
          SHOW_STDERR: ${{ inputs.show-stderr }}
          RUNWEAVE_FLAG_DATASET: ${{ inputs.dataset }}
          RUNWEAVE_FLAG_DATASET_NAME: ${{ inputs.dataset-name }}
          RUNWEAVE_FLAG_DATASET_VERSION: ${{ inputs.dataset-version }}
          RUNWEAVE_FLAG_CANDIDATE_VERSION: ${{ inputs.candidate-version }}
          RUNWEAVE_FLAG_SAMPLES: ${{ inputs.samples }}
          RUNWEAVE_FLAG_SEED: ${{ inputs.seed }}
          RUNWEAVE_FLAG_CONCURRENCY: ${{ inputs.concurrency }}
          RUNWEAVE_FLAG_TIMEOUT_MS: ${{ inputs.timeout-ms }}
          RUNWEAVE_FLAG_SCORER: ${{ inputs.scorer }}
          RUNWEAVE_FLAG_SCORE_THRESHOLD: ${{ inputs.score-threshold }}
          RUNWEAVE_FLAG_BASELINE: ${{ inputs.baseline }}
          RUNWEAVE_FLAG_MIN_PASS_RATE: ${{ inputs.min-pass-rate }}
          RUNWEAVE_FLAG_MIN_CASE_PASS_RATE: ${{ inputs.min-case-pass-rate }}
          RUNWEAVE_FLAG_MIN_CONFIDENCE_LOWER_BOUND: ${{ inputs.min-confidence-lower-bound }}
          RUNWEAVE_FLAG_MAX_FLAKY_CASE_RATE: ${{ inputs.max-flaky-case-rate }}
          RUNWEAVE_FLAG_MAX_P95_LATENCY_MS: ${{ inputs.max-p95-latency-ms }}
          RUNWEAVE_FLAG_MAX_TOTAL_TOKENS: ${{ inputs.max-total-tokens }}
          RUNWEAVE_FLAG_MAX_TOTAL_COST_USD: ${{ inputs.max-total-cost-usd }}
          RUNWEAVE_FLAG_MAX_MEAN_DROP: ${{ inputs.max-mean-drop }}
          RUNWEAVE_FLAG_MAX_PASS_RATE_DROP: ${{ inputs.max-pass-rate-drop }}
          RUNWEAVE_FLAG_MAX_EXECUTION_DROP: ${{ inputs.max-execution-drop }}
          RUNWEAVE_FLAG_MAX_NEWLY_FAILING: ${{ inputs.max-newly-failing }}
          RUNWEAVE_FLAG_MAX_REMOVED_CASES: ${{ inputs.max-removed-cases }}
          RUNWEAVE_FLAG_MIN_TAG_PASS_RATE: ${{ inputs.min-tag-pass-rate }}
          RUNWEAVE_FLAG_TAG: ${{ inputs.tag }}
          CANDIDATE_API_KEY: ${{ secrets.candidate-api-key }}
          OPENAI_API_KEY: ${{ secrets.openai-api-key }}
          ANTHROPIC_API_KEY: ${{ secrets.anthropic-api-key }}
          GOOGLE_API_KEY: ${{ secrets.google-api-key }}
          DASHSCOPE_API_KEY: ${{ secrets.dashscope-api-key }}
          ARK_API_KEY: ${{ secrets.ark-api-key }}
        run: |
          flags=()
          for variable in "${!RUNWEAVE_FLAG_@}"; do
            flag=$(tr 'A-Z_' 'a-z-' <<<"${variable#RUNWEAVE_FLAG_}")
            if [ -n "${!variable}" ]; then flags+=("--$flag=${!variable}"); fi
          done
          if [ "$SHOW_STDERR" = true ]; then flags+=(--show-stderr); fi
          reports="$RUNNER_TEMP/reports"
          exec "$RUNNER_TEMP/runweave/bin/runweave-eval" experiment "${flags[@]}" \
            --cache-dir "$RUNNER_TEMP/trials" --no-cache-outputs --output "$reports/report.json" \
            --junit "$reports/junit.xml" --markdown "$reports/summary.md" \
            -- bash -eo pipefail -c "$CANDIDATE_COMMAND"

      - uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
        if: always() && steps.cache.outcome == 'success'
        with:
          path: ${{ runner.temp }}/trials
          key: ${{ steps.cache.outputs.prefix }}${{ github.run_id }}-${{ github.run_attempt }}

      - name: Post the summary
        if: always()
        run: |
          summary="$RUNNER_TEMP/reports/summary.md"
          if [ -f "$summary" ]; then cat "$summary"; else echo "## No decision: see the log"; fi \
            >>"$GITHUB_STEP_SUMMARY"

      - uses: actions/upload-artifact@043fb46d1a93c77aae656e7c1c64a875d1fc6a0a # v7.0.1
        if: always()
        with:
          name: ${{ inputs.artifact-name }}
          path: ${{ runner.temp }}/reports
