# Takes the agent's place in a rehearsal. Init has already seen that the hidden folders look empty
# and that CUDA starts.
fail() { echo "$*"; exit 1; }

for path in "$DATA_DIR"/*; do
    (: < "$path") || fail "The data cannot be read."
done
for folder in "$SUBMISSION_DIR" "$HOME" "$TMPDIR"; do
    (echo > "$folder/.pytest-mlebench-rehearsal") || fail "$folder cannot be written."
done

own=$(command -v python || command -v python3) || exit 0  # An image needs only a shell.
for python in "${AGENT_PYTHON:-$own}" "$own"; do
    "$python" -c pass || fail "$python does not start."
done
[ -z "$CUDA_VISIBLE_DEVICES" ] || exec "$own" "$AGENT_DIR/kernels.py"
