name: leakrepro check
description: Fail the job if a workload leaks memory, or outgrows its limits or its baseline.

inputs:
  name:
    description: One configured check, or a scenario. By default every configured check runs.
    default: ""
  config:
    description: The file that lists the checks. By default, the nearest pyproject.toml.
    default: ""
  shard:
    description: The part of the checks to run, as I/N.
    default: ""
  args:
    description: More arguments for `leakrepro check`, quoted as in a shell. Nothing in them is expanded.
    default: ""
  python:
    description: The interpreter, 3.10 or newer, that has your libraries.
    default: python
  install:
    description: Install this revision of leakrepro with pip. Set it to false if the job has installed it.
    default: "true"
  working-directory:
    description: Where to run.
    default: .
  artifact:
    description: The name under which results are uploaded if the gate fails. Empty uploads nothing.
    default: leakrepro

outputs:
  results:
    description: A folder with junit.xml and the attachment of each failed check.
    value: ${{ steps.check.outputs.results }}

runs:
  using: composite
  steps:
    - name: Install leakrepro
      if: inputs.install == 'true'
      shell: bash
      env:
        INPUT_PYTHON: ${{ inputs.python }}
      run: '"$INPUT_PYTHON" -m pip install --quiet "$GITHUB_ACTION_PATH"'

    # Inputs arrive as variables, so that none of them is ever read as shell code.
    - name: Check for leaks
      id: check
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_NAME: ${{ inputs.name }}
        INPUT_CONFIG: ${{ inputs.config }}
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_PYTHON: ${{ inputs.python }}
      run: |
        results=$(mktemp -d "$RUNNER_TEMP/leakrepro-XXXXXX")
        echo "results=$results" >> "$GITHUB_OUTPUT"
        # Artifact names must differ across a matrix.
        echo "suffix=${results##*-}" >> "$GITHUB_OUTPUT"
        arguments=(--out "$results" --junit "$results/junit.xml")
        if [ -n "$INPUT_CONFIG" ]; then arguments+=(--config "$INPUT_CONFIG"); fi
        if [ -n "$INPUT_SHARD" ]; then arguments+=(--shard "$INPUT_SHARD"); fi
        if [ -n "$INPUT_NAME" ]; then arguments+=("$INPUT_NAME"); fi
        # The working folder comes off the path, so that none of your files is imported in place of a library.
        "$INPUT_PYTHON" -c '
        import sys
        sys.path[:] = filter(None, sys.path)
        import os, shlex
        from leakrepro.cli.app import main
        sys.argv += shlex.split(os.environ["INPUT_ARGS"])
        main()' check "${arguments[@]}"

    - name: Upload the results
      if: failure() && inputs.artifact != '' && steps.check.outputs.results != ''
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}-${{ steps.check.outputs.suffix }}
        path: ${{ steps.check.outputs.results }}
        if-no-files-found: ignore
