#!/bin/sh
# Leaves stubs for the hooks, which slurm.conf may still name. dpkg says "remove"; rpm counts the versions that stay.
case $1 in
remove | 0)
    if [ -d /run/systemd/system ]; then
        systemctl disable --now profagent.service profagent-prune.timer
        systemctl stop 'profagent-fleet@*'
        systemctl disable profagent-fleet@.timer
    fi
    /usr/bin/profagent uninstall --prefix /usr --hooks-only
    ;;
esac
