"""From what someone typed to a `Query`: the grammar, own words and job files."""
