//! What the broker is doing for a workspace that can take long, for the clients that wait.

use parking_lot::Mutex;

#[derive(Default)]
pub struct Activity(Mutex<Vec<&'static str>>);

/// One step, until it is dropped.
pub struct Step<'a> {
    activity: &'a Activity,
    message: &'static str,
}

impl Activity {
    pub fn begin(&self, message: &'static str) -> Step<'_> {
        self.0.lock().push(message);
        Step { activity: self, message }
    }

    /// The step that began last, of those that go on.
    pub fn current(&self) -> Option<&'static str> {
        self.0.lock().last().copied()
    }
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        let mut steps = self.activity.0.lock();
        if let Some(place) = steps.iter().position(|message| *message == self.message) {
            steps.remove(place);
        }
    }
}
