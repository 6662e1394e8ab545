# shellcheck shell=bash
# The part of the matrix that the other steps leave: mixes of features, and builds of one profile.
! $FULL || cargo xtask matrix --beyond-steps
