use std::marker::PhantomData;

use crate::{Argument, Function, Info, Result};

/// A function with some of its inputs given. Those can be neither changed nor dropped under it:
///
/// ```compile_fail,E0506
/// # fn call(function: &ug_tune::Function) -> ug_tune::Result<()> {
/// let mut weights = [0f32; 3];
/// let bound = function.bind([("w", ug_tune::input(&weights))])?;
/// weights[0] = 1.;
/// bound.launch([])
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Bound<'a> {
    function: Function,
    borrow: PhantomData<&'a ()>,
}

impl Bound<'_> {
    pub(crate) fn new(function: Function) -> Self {
        Self { function, borrow: PhantomData }
    }

    /// It has just the parameters and the run-time sizes that are left.
    pub fn info(&self) -> Result<Info> {
        self.function.info()
    }

    /// As [`Function::launch`], with one argument for each parameter that is left.
    pub fn launch<'b>(&self, arguments: impl IntoIterator<Item = Argument<'b>>) -> Result<()> {
        self.function.launch(arguments)
    }
}
