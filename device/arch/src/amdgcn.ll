; What Rust cannot spell for amdgcn: fences narrower than the system, and other address spaces.
target triple = "amdgcn-amd-amdhsa"

@oxshmem_workgroup_word = internal addrspace(3) global i64 poison, align 8

declare ptr addrspace(4) @llvm.amdgcn.dispatch.ptr()
declare ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()
declare i32 @oxshmem_abi_version()
declare i64 @llvm.readsteadycounter()
declare i1 @llvm.amdgcn.is.shared(ptr)
declare i1 @llvm.amdgcn.is.private(ptr)
declare void @llvm.trap()

define hidden void @oxshmem_fence_wavefront() alwaysinline nounwind {
  fence syncscope("wavefront") acq_rel
  ret void
}

define hidden void @oxshmem_release_workgroup() alwaysinline nounwind {
  fence syncscope("workgroup") release
  ret void
}

define hidden void @oxshmem_acquire_workgroup() alwaysinline nounwind {
  fence syncscope("workgroup") acquire
  ret void
}

define hidden void @oxshmem_store_workgroup_word(i64 %value) alwaysinline nounwind {
  store volatile i64 %value, ptr addrspace(3) @oxshmem_workgroup_word, align 8
  ret void
}

define hidden i64 @oxshmem_load_workgroup_word() alwaysinline nounwind {
  %value = load volatile i64, ptr addrspace(3) @oxshmem_workgroup_word, align 8
  ret i64 %value
}

; From code object version 5 on, the hidden kernel arguments start with three 32-bit workgroup counts,
; three 16-bit workgroup sizes and three 16-bit sizes of a last, partial workgroup. Before that, only
; the HSA dispatch packet has the shape: workgroup sizes at byte 4, and grid sizes, in lanes, at 12.
define internal i1 @has_hidden_shape() alwaysinline nounwind {
  %version = call i32 @oxshmem_abi_version()
  %has = icmp sge i32 %version, 500
  ret i1 %has
}

define internal i32 @load_short(ptr addrspace(4) %base, i32 %offset, i32 %axis) alwaysinline nounwind {
  %fields = getelementptr i8, ptr addrspace(4) %base, i32 %offset
  %field = getelementptr i16, ptr addrspace(4) %fields, i32 %axis
  %value = load i16, ptr addrspace(4) %field, align 2
  %wide = zext i16 %value to i32
  ret i32 %wide
}

define hidden i32 @oxshmem_workgroup_size(i32 %axis) alwaysinline nounwind {
  %is_hidden = call i1 @has_hidden_shape()
  br i1 %is_hidden, label %hidden, label %dispatch
hidden:
  %arguments = call ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()
  %from_arguments = call i32 @load_short(ptr addrspace(4) %arguments, i32 12, i32 %axis)
  ret i32 %from_arguments
dispatch:
  %packet = call ptr addrspace(4) @llvm.amdgcn.dispatch.ptr()
  %from_packet = call i32 @load_short(ptr addrspace(4) %packet, i32 4, i32 %axis)
  ret i32 %from_packet
}

define hidden i32 @oxshmem_workgroup_count(i32 %axis) alwaysinline nounwind {
  %is_hidden = call i1 @has_hidden_shape()
  br i1 %is_hidden, label %hidden, label %dispatch
hidden:
  %arguments = call ptr addrspace(4) @llvm.amdgcn.implicitarg.ptr()
  %count = getelementptr i32, ptr addrspace(4) %arguments, i32 %axis
  %whole = load i32, ptr addrspace(4) %count, align 4
  %rest = call i32 @load_short(ptr addrspace(4) %arguments, i32 18, i32 %axis)
  %has_rest = icmp ne i32 %rest, 0
  %partial = zext i1 %has_rest to i32
  %from_arguments = add i32 %whole, %partial
  ret i32 %from_arguments
dispatch:
  %packet = call ptr addrspace(4) @llvm.amdgcn.dispatch.ptr()
  %sizes = getelementptr i8, ptr addrspace(4) %packet, i32 12
  %field = getelementptr i32, ptr addrspace(4) %sizes, i32 %axis
  %lanes = load i32, ptr addrspace(4) %field, align 4
  %size = call i32 @oxshmem_workgroup_size(i32 %axis)
  %last_lane = sub i32 %lanes, 1
  %last = udiv i32 %last_lane, %size
  %from_packet = add i32 %last, 1
  ret i32 %from_packet
}

define hidden i64 @oxshmem_steady_counter() alwaysinline nounwind {
  %ticks = call i64 @llvm.readsteadycounter()
  ret i64 %ticks
}

define hidden i32 @oxshmem_is_global(ptr %address) alwaysinline nounwind {
  %shared = call i1 @llvm.amdgcn.is.shared(ptr %address)
  %private = call i1 @llvm.amdgcn.is.private(ptr %address)
  %either = or i1 %shared, %private
  %global = select i1 %either, i32 0, i32 1
  ret i32 %global
}

define hidden void @oxshmem_trap() alwaysinline noreturn nounwind {
  call void @llvm.trap()
  unreachable
}

define hidden void @oxshmem_store_mmio32(ptr %to, i32 %value) alwaysinline nounwind {
  %global = addrspacecast ptr %to to ptr addrspace(1)
  store atomic volatile i32 %value, ptr addrspace(1) %global monotonic, align 4
  ret void
}

define hidden void @oxshmem_store_mmio64(ptr %to, i64 %value) alwaysinline nounwind {
  %global = addrspacecast ptr %to to ptr addrspace(1)
  store atomic volatile i64 %value, ptr addrspace(1) %global monotonic, align 8
  ret void
}
