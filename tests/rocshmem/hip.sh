#!/usr/bin/env bash
# Builds HIP programs for every target, and inspects the code. No AMD GPU runs it.
#
# usage: hip.sh [TARGET...]    with DEVICE_LIBS naming the folder of AMD's ockl.bc
#   TARGET  also builds all the device tests for this one, which takes two minutes
# shellcheck source=tests/rocshmem/common.sh
source "$(dirname "$0")/common.sh"

# hipcc WAVE_SIZE ARGUMENT...: as hipcc calls clang. The macros are what Debian's HIP headers
# expect of an older clang.
hipcc() {
    local form=-mno-wavefrontsize64
    (($1 == 64)) && form=-mwavefrontsize64
    HIPCC=(clang++-22 --rocm-path=/usr "--rocm-device-lib-path=$DEVICE_LIBS" -O3 -std=c++17 -fgpu-rdc
        "-D__AMDGCN_WAVEFRONT_SIZE=$1" -D__llvm_amdgcn_rcp_f16=__builtin_amdgcn_rcph -D__llvm_amdgcn_rcp_2f16=
        "$form" "-I$PREFIX/include" -Wno-unused-command-line-argument "${@:2}")
}

has_real_calls=false
grep -q '^#define USE_FUNC_CALL' "$PREFIX/include/rocshmem/rocshmem_config.h" && has_real_calls=true

# inspect CODE_OBJECT TARGET WAVE_SIZE: it is whole, has folded the controls and inlined the hot calls,
# fits 1024 lanes, and writes back and invalidates caches as LLVM's AMDGPU memory model requires.
inspect() {
    local needed instruction
    [[ -z $(llvm-nm-22 --undefined-only "$1") ]] || fail "$1 has undefined symbols"
    llvm-nm-22 "$1" >symbols.txt
    ! grep __oclc_ symbols.txt || fail "$1 has not folded these controls"
    if $has_real_calls; then
        grep -q oxshmem_put_signal_wave symbols.txt || fail "$1 has no real calls"
    else
        ! grep -E ' oxshmem_(put|get|p_|g_|atomic|post|wait|fence|quiet|my_pe)' symbols.txt | grep -v '_far$' ||
            fail "$1 has these calls"
    fi
    grep -q ' oxshmem_.*_far$' symbols.txt || fail "$1 does not have the network's code out of line"
    llvm-readelf-22 --notes "$1" >notes.txt
    ! grep -E 'wavefront_size:' notes.txt | grep -v " $3$" || fail "$1 is not all wave $3"
    ! grep -E 'max_flat_workgroup_size:' notes.txt | grep -v ' 1024$' || fail "$1 does not fit 1024 lanes"
    case $2 in
        gfx90a) needed=(buffer_wbl2 buffer_invl2 buffer_wbinvl1_vol) ;;
        gfx942 | gfx950) needed=("buffer_wbl2 sc0 sc1" "buffer_inv sc0 sc1") ;;
        gfx1100) needed=("s_waitcnt_vscnt null, 0x0" buffer_gl1_inv buffer_gl0_inv) ;;
        gfx1201) needed=("global_wb scope:SCOPE_SYS" "global_inv scope:SCOPE_SYS") ;;
        *) fail "the cache instructions of $2 are not listed" ;;
    esac
    llvm-objdump-22 --disassemble "$1" >code.txt
    for instruction in "${needed[@]}"; do
        grep -qF "$instruction" code.txt || fail "$1 never has '$instruction'"
    done
}

# build NAME TARGET WAVE_SIZE ARGUMENT...: links a program with rocSHMEM's link line.
build() {
    hipcc "$3" "--offload-arch=$2"
    rm -f "$1".*.*
    "${HIPCC[@]}" "${@:4}" --hip-link "-L$PREFIX/lib" -l:librocshmem.a -o "$1"
    llvm-objdump-22 --offloading "$1" >/dev/null
    inspect "$1".*"$2" "$2" "$3"
}

# jit TARGET WAVE_SIZE ABI: links the bitcode beside AMD's device libraries, as a JIT compiler does.
jit() {
    local wave64=off libraries clang
    (($2 == 64)) && wave64=on
    libraries=(ockl ocml "oclc_wavefrontsize64_$wave64" "oclc_isa_version_${1#gfx}" "oclc_abi_version_$3")
    libraries=("${libraries[@]/#/$DEVICE_LIBS/}")
    llvm-link-22 --suppress-warnings "$TESTS/programs/jit.ll" "$PREFIX/lib/librocshmem_device_$1.bc" "${libraries[@]/%/.bc}" -o jit.bc
    clang=(clang-22 --target=amdgcn-amd-amdhsa "-mcpu=$1" -O3 -nogpulib -Wno-override-module
        -Xclang -target-feature -Xclang "+wavefrontsize$2")
    "${clang[@]}" -S -emit-llvm jit.bc -o jit.ll
    "${clang[@]}" jit.ll -o jit.hsaco
    inspect jit.hsaco "$1" "$2"
    grep -q oxshmem_state_ symbols.txt || fail "rocshmem_hipmodule_init would not find the state"
    # The dispatch packet is read only in the branch for older code objects.
    ! grep -E 'call .*amdgcn.dispatch.ptr|load .*__oclc_' jit.ll || fail "a branch on a control is left"
}

for target in gfx90a gfx942 gfx950 gfx1100 gfx1201; do
    wave=64
    [[ $target == gfx1??? ]] && wave=32
    build small "$target" "$wave" -x hip "$TESTS/programs/exchange.cu" -x none
    jit "$target" "$wave" 600
    echo "a program and the bitcode link for $target"
    [[ " $* " == *" $target "* ]] || continue
    compile_each "$target" "${HIPCC[@]}" -x hip
    build tests "$target" "$wave" "$target"/*.o
    echo "the device tests link for $target"
done

# Each of clang's two HIP drivers has its own way to find device code in an archive.
for wave in 32 64; do
    for abi in 5 6; do
        driver=--offload-new-driver
        ((abi == 5)) && driver=--no-offload-new-driver
        build small gfx1100 "$wave" "$driver" "-mcode-object-version=$abi" -x hip "$TESTS/programs/exchange.cu" -x none
        jit gfx1100 "$wave" "${abi}00"
    done
done
refused 'no (usable )?GPU|no code for' ./small
echo "gfx1100 links at wave 32 and 64, and at ABI 500 and 600"
