"""How is it worded? One file for each question, each giving a small neutral document."""
