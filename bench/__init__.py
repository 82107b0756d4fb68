"""Times Warploom against its peers. `python -m bench --help` says how."""
