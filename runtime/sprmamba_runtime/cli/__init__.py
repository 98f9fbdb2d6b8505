"""The commands. Only this folder knows typer, prints or exits."""
