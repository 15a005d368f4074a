#!/bin/sh
# Puts the hooks in place by rename, so that Slurm never finds one missing or half written.
set -e
cd /usr/lib/profagent
for hook in prolog epilog task-prolog profagent.so; do
    cp "hooks/$hook" ".$hook.new" && chmod 755 ".$hook.new" && mv -f ".$hook.new" "$hook"
done
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart profagent.service
fi
