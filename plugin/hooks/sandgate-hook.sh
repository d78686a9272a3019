#!/bin/sh
# Starts the installed hook, which tells for itself which agent loaded the plugin.
case ${XDG_DATA_HOME:-} in
    /*) data=$XDG_DATA_HOME ;;
    *) data=$HOME/.local/share ;;
esac
for folder in "$data" "$HOME/Library/Application Support"; do
    if [ -x "$folder/sandgate/sandgate-hook" ]; then
        exec "$folder/sandgate/sandgate-hook" claude --plugin
    fi
done
echo "sandgate: shell commands are blocked, because this plugin is on and Sandgate is not installed." \
    "In your own terminal, run installer/install.sh from Sandgate's repository, or disable the plugin" >&2
exit 2
