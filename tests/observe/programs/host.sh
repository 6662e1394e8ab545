#!/usr/bin/env bash
# C, C++ and Fortran.
# shellcheck source=tests/observe/programs/common.sh
source "$(dirname "$0")/common.sh"

oshcc -O2 -Wall -Werror "$PROGRAMS/counted.c" -o counted
says stats '^  p +100 +800
^  g +30 +240
^  atomic +20 +160
^  put +10 +320
^  PE 1 +160 +1280 +240
host calls on context 1
^  get +7 +112
shmem_malloc: ' ./counted
says none '!.' ./counted
says api:noerror 'PE 0: context 1: get of 16 B at offset 0x[0-9a-f]+ on PE 1
!shmem_malloc: ' ./counted

oshc++ -std=c++17 "$PROGRAMS/counted.cpp" -o counted
says error '^  atomic +3 +24 ' ./counted

oshfort "$PROGRAMS/../../openshmem/fortran/api.f90" -o counted
says api:stats 'PE 1: barrier$
^  reduce +[1-9]' ./counted
echo "host programs passed"
