#!/bin/sh
# Starts the installed hook, which tells for itself which agent loaded the plugin.
case ${XDG_DATA_HOME:-} in
    /*) data=$XDG_DATA_HOME ;;
    *) data=$HOME/.local/share ;;
esac
case ${SANDGATE_DATA:-} in
    /*) own=$SANDGATE_DATA ;;
    *) own=$data/sandgate ;;
esac
for folder in "$own" "$HOME/.local/share/sandgate" "$HOME/Library/Application Support/sandgate"; do
    if [ -x "$folder/sandgate-hook" ]; then
        exec "$folder/sandgate-hook" claude --plugin
    fi
done
echo "sandgate: shell commands are blocked, because this plugin is on and Sandgate is not installed." \
    "In your own terminal, run installer/install.sh from Sandgate's repository, or disable the plugin" >&2
exit 2
