//! Replaying the audit against serving it.

use serde_json::json;

use crate::measure::{median, report, time};
use crate::rig::Rig;

const CALLS: usize = 100_000;

pub fn run() {
    // Verdicts are reused for equal inputs, so a log with no two alike is the slowest.
    for (what, files) in [("over 1,000 files", 1000), ("with no two alike", CALLS)] {
        let mut rig = Rig::start("");
        let path = |number: usize| format!("mod{}/file{}.rs", number % files / 100, number % files);
        (0..files).for_each(|number| rig.write(&path(number), "text\n"));
        let agent = rig.agent();
        let served =
            time(|| (0..CALLS).for_each(|number| drop(agent.call("fs_read", &json!({ "path": path(number) })))));
        rig.stop();
        rig.write("new/policy.toml", "[[path]]\nname = 'first'\nclass = 'R3'\nmatch = ['mod0']");
        let replayed = median((0..5).map(|_| time(|| rig.run(&["grantgate", "policy", "whatif", "new"]))).collect());
        let figure = format!("{:.0}x  ({replayed:.1?} against {served:.1?})", served.div_duration_f64(replayed));
        report(&format!("whatif: 100,000 reads {what}"), figure, "at least 20x");
    }
}
