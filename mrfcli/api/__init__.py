"""The public Python functions, which `mrfcli` exports."""
