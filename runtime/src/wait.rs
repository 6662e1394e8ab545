//! Waits and tests on this PE's own symmetric memory.

use oxshmem_core::{Operand, Thread, WaitSet};

use crate::error::expect_length;
use crate::{Cmp, Context, Result, Scalar, SymCell, SymSlice};

/// When each element of a symmetric array counts as ready.
#[derive(Clone, Copy)]
pub struct Condition<'a, T> {
    elements: SymSlice<'a, T>,
    cmp: Cmp,
    values: Values<'a, T>,
    status: Option<&'a [i32]>,
}

#[derive(Clone, Copy)]
enum Values<'a, T> {
    One(T),
    Each(&'a [T]),
}

impl<'a, T: Scalar> Condition<'a, T> {
    /// An element is ready when it compares so with `value`.
    pub fn new(elements: impl Into<SymSlice<'a, T>>, cmp: Cmp, value: T) -> Self {
        Self { elements: elements.into(), cmp, values: Values::One(value), status: None }
    }

    /// An element is ready when it compares so with its own entry of `values`.
    pub fn each(elements: impl Into<SymSlice<'a, T>>, cmp: Cmp, values: &'a [T]) -> Self {
        Self { elements: elements.into(), cmp, values: Values::Each(values), status: None }
    }

    /// Leaves out the elements whose entry of `status` is not zero.
    #[must_use]
    pub fn except(self, status: &'a [i32]) -> Self {
        Self { status: Some(status), ..self }
    }
}

/// A wait or test that succeeds also sees all that its sender put before a signal or fence.
impl Context {
    /// Waits until this PE's `element` compares so with `value`, and returns what it then was.
    #[inline]
    pub fn wait_until<T: Scalar>(&self, element: SymCell<'_, T>, cmp: Cmp, value: T) -> Result<T> {
        // SAFETY: the address is checked.
        Ok(unsafe { self.raw.wait_until(Thread, self.address(element.local)?, cmp, value) }?)
    }

    /// Whether this PE's `element` compares so with `value` now.
    #[inline]
    pub fn test<T: Scalar>(&self, element: SymCell<'_, T>, cmp: Cmp, value: T) -> Result<bool> {
        // SAFETY: the address is checked.
        self.unless_failed(unsafe {
            self.raw.test(Thread, self.address(element.local)?, cmp, value)
        })
    }

    /// Waits until each element has been ready.
    pub fn wait_until_all<T: Scalar>(&self, condition: Condition<'_, T>) -> Result<()> {
        // SAFETY: the set is checked.
        Ok(unsafe { self.raw.wait_until_all(Thread, &self.wait_set(condition)?) }?)
    }

    /// Whether every element is ready.
    pub fn test_all<T: Scalar>(&self, condition: Condition<'_, T>) -> Result<bool> {
        // SAFETY: the set is checked.
        self.unless_failed(unsafe { self.raw.test_all(Thread, &self.wait_set(condition)?) })
    }

    /// Waits for a ready element and returns its index, or `None` at once if all are left out.
    /// Repeated calls return every ready index in the end.
    ///
    /// ```
    /// use oxshmem::{Cmp, Condition, World};
    ///
    /// World::threads(3, |world| {
    ///     let arrived = world.alloc::<u32>(3)?;
    ///     world.atomic_set(arrived.at(world.my_pe())?, 1, 0)?;
    ///     let mut handled = [i32::from(world.my_pe() != 0); 3];
    ///     while let Some(pe) = world.wait_until_any(Condition::new(&arrived, Cmp::Eq, 1).except(&handled))? {
    ///         handled[pe] = 1;
    ///     }
    ///     assert_eq!(handled, [1; 3]);
    ///     world.finalize()
    /// })?;
    /// # Ok::<(), oxshmem::Error>(())
    /// ```
    pub fn wait_until_any<T: Scalar>(&self, condition: Condition<'_, T>) -> Result<Option<usize>> {
        // SAFETY: the set is checked.
        Ok(unsafe { self.raw.wait_until_any(Thread, &self.wait_set(condition)?) }?)
    }

    /// The index of a ready element, if there is one. Repeated calls return every one in the end.
    pub fn test_any<T: Scalar>(&self, condition: Condition<'_, T>) -> Result<Option<usize>> {
        // SAFETY: the set is checked.
        self.unless_failed(unsafe { self.raw.test_any(Thread, &self.wait_set(condition)?) })
    }

    /// Waits for a ready element, and replaces the content of `ready` by the indices of all that
    /// are. It is empty only if all are left out.
    pub fn wait_until_some<T: Scalar>(
        &self,
        condition: Condition<'_, T>,
        ready: &mut Vec<usize>,
    ) -> Result<()> {
        self.list_ready(condition, ready, |set, indices| {
            // SAFETY: the set is checked, and there is room for all its indices.
            Ok(unsafe { self.raw.wait_until_some(Thread, set, indices) }?)
        })
    }

    /// As [`Context::wait_until_some`], without waiting.
    pub fn test_some<T: Scalar>(
        &self,
        condition: Condition<'_, T>,
        ready: &mut Vec<usize>,
    ) -> Result<()> {
        self.list_ready(condition, ready, |set, indices| {
            // SAFETY: the set is checked, and there is room for all its indices.
            self.unless_failed(unsafe { self.raw.test_some(Thread, set, indices) })
        })
    }

    /// What a test has `found`. Finding nothing is an error once the job has failed, since a loop
    /// of tests would then never end.
    #[inline(always)]
    pub(crate) fn unless_failed<F: Default + PartialEq>(&self, found: F) -> Result<F> {
        if found == F::default() {
            self.check_job()?;
        }
        Ok(found)
    }

    fn list_ready<T: Scalar>(
        &self,
        condition: Condition<'_, T>,
        ready: &mut Vec<usize>,
        write_indices: impl FnOnce(&WaitSet<T>, *mut usize) -> Result<usize>,
    ) -> Result<()> {
        let set = self.wait_set(condition)?;
        ready.clear();
        ready.reserve(set.count);
        let count = write_indices(&set, ready.as_mut_ptr())?;
        // SAFETY: that many indices were written.
        unsafe { ready.set_len(count) };
        Ok(())
    }

    #[inline]
    fn wait_set<T: Scalar>(&self, condition: Condition<'_, T>) -> Result<WaitSet<T>> {
        let Condition { elements, cmp, values, status } = condition;
        let count = elements.len();
        expect_length("the status array", status.map_or(count, <[i32]>::len), count)?;
        let operand = match values {
            Values::One(value) => Operand::One(value),
            Values::Each(values) => {
                expect_length("the array of values", values.len(), count)?;
                Operand::Each(values.as_ptr())
            }
        };
        let excluded = status.map_or(std::ptr::null(), <[i32]>::as_ptr);
        Ok(WaitSet { elements: self.address(elements.local)?, count, excluded, cmp, operand })
    }
}
