"""One file for each question: its Result, how that is laid out, and its QUESTION. `registry` lists them."""
