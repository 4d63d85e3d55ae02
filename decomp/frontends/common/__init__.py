"""What the frontends share: ops that several frameworks spell alike, and the reading of a saved program."""
