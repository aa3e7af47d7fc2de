"""`admit-bash`: a stand-in for bash, for coding agents and CI runners that let one choose their shell."""
