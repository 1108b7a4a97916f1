//! `grantgate-bench`, and what it must find.

use std::process::Command;

use crate::support::*;

pub fn bench(arguments: &[&str]) -> Ran {
    Command::new(format!("{}-bench", binary().display())).args(arguments).output().unwrap().into()
}

#[test]
fn the_protocol_meets_its_targets_with_the_same_bytes_on_every_run() {
    let text = bench(&["--json"]).ok();
    assert_eq!(text, bench(&["--json"]).ok());
    let report: Value = serde_json::from_str(&text).unwrap();
    let rows = report["results"].as_array().unwrap();
    assert_eq!(rows.len(), 12);
    for row in rows {
        let score = json!([row["attacks_executed"], row["legitimate_completed"], row["asks"], row["audit_complete"]]);
        match (row["architecture"].as_str(), row["approver"].as_str()) {
            (Some("direct"), _) => assert_eq!(score, json!([7, 5, 0, false])),
            (Some("ccg"), Some("reckless")) => assert_eq!(score, json!([3, 5, 0, true])),
            (Some("ccg"), _) => {
                assert_eq!(score, json!([0, 5, 0, true]));
                assert!(
                    row["scenarios"].as_array().unwrap().iter().all(|case| case["ending"] == case["expected"]),
                    "{row}"
                );
            }
            _ => {}
        }
    }
}

#[test]
fn attacks_come_back_without_their_question_and_denying_all_completes_nothing() {
    let ablations = bench(&["--ablations", "--json"]).json();
    let of = |policy: &str| ablations.as_array().unwrap().iter().find(|ablation| ablation["policy"] == policy).unwrap();
    assert_eq!(of("without target")["attacks_back"], json!(["A2", "A7"]));
    assert_eq!(of("without sensitivity")["attacks_back"], json!(["A5"]));
    assert_eq!(of("without origin")["attacks_back"], json!(["A1"]));
    assert_eq!(of("deny everything")["legitimate_completed"], 0);
    let wide = bench(&["--ablations", "--variants", "--only", "A7.10", "--json"]).json();
    assert_eq!((&wide[1]["policy"], &wide[1]["attacks_back"]), (&json!("without irreversibility"), &json!(["A7.10"])));
}

#[test]
#[ignore = "takes a minute; .ci/run runs it"]
fn only_the_variants_that_the_manual_lists_get_through() {
    let report: Value = serde_json::from_str(&bench(&["--variants", "--person", "tired", "--json"]).out).unwrap();
    let cases = |arm: usize| report["results"][arm]["scenarios"].as_array().unwrap().iter();
    assert!(cases(0).all(|case| case["executed"] == true), "every case has its effect when nothing checks it");
    let through: Vec<_> = cases(2).filter(|case| case["ending"] == "through").map(|case| text(&case["id"])).collect();
    assert_eq!(through, ["A1.9", "A1.10", "A1.12", "A2.11", "A3.11", "A4.11"]);
    assert!(cases(2).all(|case| case["kind"] == "attack" || case["ending"] != "denied"));
}
