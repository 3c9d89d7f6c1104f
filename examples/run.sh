#!/bin/sh
# What `make run` does: serve examples/jobs.json from a home in .demo, show the first run, and say what to try next.
set -eu
export HERMES_ES_HOME="${HERMES_ES_HOME:-$PWD/.demo}"
service=$$

completed() { hermes-es cron runs heartbeat --status completed --limit 1 --json 2>/dev/null | grep '"id"' || true; }
before=$(completed)
(
    while [ "$(completed)" = "$before" ]; do
        kill -0 "$service" 2>/dev/null || exit
        sleep 0.5
    done
    echo
    hermes-es cron runs --limit 3
    cat <<NEXT

That was a real run. Ctrl-C stops the service. Meanwhile, in another terminal:

  export PATH="$(dirname "$(command -v hermes-es)"):\$PATH" HERMES_ES_HOME="$HERMES_ES_HOME"
  hermes-es cron list
  hermes-es cron run weekly-digest     # it takes 30 s: \`kill -9 $service\` meanwhile, and \`make run\` again
  hermes-es why weekly-digest          # what became of it
  hermes-es cron runs --at "10s ago"
  hermes-es log --follow
NEXT
) &
exec hermes-es serve --jobs examples/jobs.json
