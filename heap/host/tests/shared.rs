//! Host memory among PEs that are threads.

use std::process::Command;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use oxshmem_bootstrap::{Bootstrap, threads};
use oxshmem_heap::{Error, Heap, Memory, Shortage};
use oxshmem_heap_host::HostMemory;

const MIB: usize = 1 << 20;

fn job(n: usize, pe: fn(&dyn Bootstrap, Arc<HostMemory>)) {
    let (finished, finishes) = mpsc::channel();
    for link in threads(n).unwrap() {
        let finished = finished.clone();
        thread::spawn(move || {
            pe(&*link, Arc::new(HostMemory::new(link.clone(), 4 * MIB).unwrap()));
            finished.send(())
        });
    }
    drop(finished);
    (0..n).for_each(|_| finishes.recv_timeout(Duration::from_secs(60)).unwrap());
}

fn backed_bytes(memory: &HostMemory) -> usize {
    rustix::fs::fstat(memory.fd()).unwrap().st_blocks as usize * 512
}

#[test]
fn a_store_reaches_the_neighbours_window() {
    job(3, |link, memory| {
        let window = memory.window();
        let block = Heap::new(memory.clone(), MIB, None).allocate(5 * MIB, 8).unwrap();
        assert!(backed_bytes(&memory) >= 3 * 5 * MIB);
        let last_byte =
            |pe: usize| window.base.wrapping_add(pe % 3 * window.stride + block.end - 1);
        // SAFETY: the byte is committed, and only this PE writes it.
        unsafe { last_byte(link.rank() + 1).write(link.rank() as u8 + 1) };
        link.all_gather(&[]).unwrap();
        // SAFETY: the exchange orders this after the write.
        assert_eq!(unsafe { last_byte(link.rank()).read() }, (link.rank() as u8 + 2) % 3 + 1);
    });
}

#[test]
fn windows_are_aligned_and_cost_nothing_until_used() {
    job(2, |_, memory| {
        assert_eq!(memory.alignment(), 1 << 30);
        assert_eq!((memory.window().base.addr() + memory.own_offset()) % (1 << 30), 0);
        assert_eq!(backed_bytes(&memory), 0);
    });
}

#[test]
fn too_much_is_refused_on_all_and_less_then_succeeds() {
    job(2, |link, memory| {
        let mut heap = Heap::new(memory.clone(), 0, None);
        let error = heap.allocate(memory.window().stride, 8).unwrap_err();
        assert!(matches!(error, Error::OutOfMemory { shortage: Shortage::Memory { .. }, .. }));
        assert_eq!(backed_bytes(&memory), 0);
        link.all_gather(&[]).unwrap();
        assert_eq!(heap.allocate(MIB, 8).unwrap(), 0..MIB);
    });
}

#[test]
fn different_sizes_are_caught() {
    job(2, |link, memory| {
        let error = memory.commit(0..(link.rank() + 1) * MIB).unwrap_err();
        assert!(matches!(error, Error::Mismatch { pe, .. } if pe != link.rank()));
    });
}

#[test]
fn an_absurd_window_is_refused() {
    let refused = HostMemory::new(threads(1).unwrap().remove(0), usize::MAX);
    assert!(matches!(refused, Err(Error::Short(Shortage::Window(_)))));
}

#[test]
fn windows_shrink_to_fit_resource_limits() {
    for limit in ["-v 2000000", "-f 200000"] {
        let script = format!("ulimit {limit}; exec \"$0\" a_store_reaches");
        let rerun =
            Command::new("sh").arg("-c").arg(script).arg(std::env::current_exe().unwrap()).output();
        let report = String::from_utf8(rerun.unwrap().stdout).unwrap();
        assert!(report.contains("1 passed"), "ulimit {limit}: {report}");
    }
}

#[test]
fn a_large_freed_block_goes_back_to_the_system_unless_a_loop_reuses_it() {
    job(2, |link, memory| {
        let mut heap = Heap::new(memory.clone(), 0, None);
        let backed_mib = || {
            link.all_gather(&[]).unwrap();
            let backed = backed_bytes(&memory) / MIB / link.size();
            link.all_gather(&[]).unwrap();
            backed
        };
        let [below, large, above] =
            [100, 40 * MIB, 100].map(|size| heap.allocate(size, 8).unwrap());
        let ends = [below.end - 1, above.start]
            .map(|offset| memory.window().base.wrapping_add(memory.own_offset() + offset));
        // SAFETY: the bytes are committed, and this PE's own.
        ends.iter().for_each(|end| unsafe { end.write(7) });
        assert!(backed_mib() >= 40);
        heap.free(large.start).unwrap();
        assert!(backed_mib() <= 4);
        // SAFETY: as above.
        assert_eq!(ends.map(|end| unsafe { end.read() }), [7; 2]);

        // However slow the machine, one of these turns follows the last closely enough.
        let is_kept = |_| {
            assert_eq!(heap.allocate(large.len(), 8).unwrap(), large);
            assert!(backed_mib() >= 40);
            heap.free(large.start).unwrap();
            backed_mib() >= 40
        };
        assert!((0..20).any(is_kept));
    });
}
