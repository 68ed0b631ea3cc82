# shellcheck shell=bash
# A private daemon that ends with the script, as do the script's other background jobs.

microseconds() {
    echo "${EPOCHREALTIME//[^0-9]/}"
}

stop_daemon() {
    local job
    for job in $(jobs -p); do
        kill "$job" 2>/dev/null || true
    done
    wait
    rm -rf "$daemon_dir"
}

# start_daemon BUILD: exports KILN_SOCKET, and sets $kiln and $ready_ms.
start_daemon() {
    kiln=$1/client/cli/kiln
    daemon_dir=$(mktemp -d -t kiln.XXXXXX)
    trap stop_daemon EXIT
    export KILN_SOCKET=$daemon_dir/socket

    local started pid
    started=$(microseconds)
    "$1/server/kilnd" --socket "$KILN_SOCKET" --device "${KILN_DEVICE:-auto}" 2>"$daemon_dir/log" &
    pid=$!
    until "$kiln" status >/dev/null 2>&1; do
        if ! kill -0 "$pid" 2>/dev/null || (($(microseconds) - started > 120 * 1000000)); then
            echo "kilnd did not become ready:" >&2
            cat "$daemon_dir/log" >&2
            exit 1
        fi
        sleep 0.005
    done
    # shellcheck disable=SC2034
    ready_ms=$((($(microseconds) - started) / 1000))
    cat "$daemon_dir/log"
}
