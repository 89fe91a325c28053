//! The report claims no more than was seen.

use std::time::Duration;

use serde_json::json;

use super::{VIP, derive, production};
use crate::commands::acceptance::report::{Report, Step, Verdict};

fn report(result_of: impl Fn(Step) -> Option<Verdict>, left: &[&str]) -> Report {
    let mut report = Report::new(&derive(&production(), VIP).spec, Default::default());
    for (step, _) in Step::ALL {
        if let Some(result) = result_of(step) {
            report.record(step, result, "a|b\n<i>", Duration::ZERO);
        }
    }
    report.conclude(left.iter().map(|it| it.to_string()).collect());
    report
}

#[test]
fn a_run_passes_only_if_it_ends_with_no_failure_and_nothing_left() {
    use Verdict::{Failed, NotRun, Passed, Unfinished};
    let with_pod = |pod| move |step| if step == Step::Pod { pod } else { Some(Passed) };
    let skipped = report(with_pod(Some(NotRun)), &[]);
    assert_eq!(
        (skipped.result, &*skipped.tally()),
        (Passed, "18 passed, 0 failed, 1 not run")
    );
    assert_eq!(report(with_pod(Some(Failed)), &[]).result, Failed);
    assert_eq!(
        report(with_pod(Some(Passed)), &["the branch"]).result,
        Failed
    );
    let cut_short = report(with_pod(None), &[]);
    assert_eq!(
        (cut_short.result, cut_short.steps[8].result),
        (Unfinished, NotRun)
    );
}

#[test]
fn outside_text_stays_in_its_cell_and_leftovers_are_named() {
    let text = report(|_| Some(Verdict::Passed), &["the machine x"]).markdown();
    assert!(text.contains("| passed | 0.0s | a\\|b \\<i> |\n"), "{text}");
    assert!(
        text.ends_with("Left behind:\n\n- the machine x\n"),
        "{text}"
    );
}

#[test]
fn the_docs_list_the_steps() {
    let docs = include_str!("../../../../docs/acceptance.md");
    for (number, (step, title)) in (1..).zip(Step::ALL) {
        let row = format!(
            "| {number} | `{}` | {title} |",
            json!(step).as_str().unwrap()
        );
        assert!(docs.contains(&row), "{row}");
    }
}
