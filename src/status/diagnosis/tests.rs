use super::super::backlog::Estimate;
use super::*;

fn busy(share: f64) -> Load {
    Load {
        share,
        ..Load::default()
    }
}

/// Judges a job of one source, stream and sink, all at ease but for `change`.
fn judge(change: impl FnOnce(&mut View)) -> (Verdict, Vec<String>) {
    let mut view = View {
        stalled_after_seconds: 15.0,
        interval_ms: 1000,
        sources: vec![SourceView::default()],
        workers: vec![busy(0.1)],
        streams: vec![StreamView::default()],
        sinks: vec![SinkView::default()],
        ..View::default()
    };
    view.sources[0].name = "views".to_owned();
    view.streams[0].outline.name = "top".to_owned();
    view.sinks[0].outline.name = "db".to_owned();
    change(&mut view);
    let Diagnosis { verdict, findings } = view.diagnose();
    (verdict, findings.into_iter().map(|it| it.text).collect())
}

#[test]
fn uneven_instances_are_a_hot_key_only_if_one_is_busy() {
    let with = |shares: [f64; 3]| judge(|it| it.streams[0].loads = vec![shares.map(busy).into()]).1;
    assert_eq!(
        with([0.05, 0.9, 0.05]),
        ["Stream `top` seems to have a hot key: one of its 3 instances does 90% of its work."]
    );
    assert_eq!(with([0.9; 3]), ["Stream `top` is busy 90% of the time."]);
    assert!(with([0.0, 0.01, 0.0]).is_empty());
}

#[test]
fn a_slow_sink_is_named_and_one_that_hangs_is_a_stall() {
    let (verdict, texts) = judge(|it| it.sinks[0].load = busy(0.95));
    assert_eq!(verdict, Verdict::KeepingUp);
    assert_eq!(texts, ["Sink `db` is slow: it is busy 95% of the time."]);
    let hung = |seconds| judge(|it| it.sinks[0].load.call_seconds = seconds).0;
    assert_eq!(
        [1.0, 14.0, 15.0].map(hung),
        [Verdict::KeepingUp, Verdict::Waiting, Verdict::Stalled]
    );
}

#[test]
fn a_long_step_names_what_it_waits_for() {
    let (verdict, texts) = judge(|view| {
        view.step_seconds = 20.0;
        view.streams[0].loads = vec![vec![Load::default()]];
        view.streams[0].loads[0][0].call_seconds = 19.0;
    });
    assert_eq!(verdict, Verdict::Stalled);
    assert_eq!(
        texts,
        ["A step has run for 20 s, and waits for stream `top`."]
    );
}

#[test]
fn reading_may_pause_until_the_next_batch() {
    let with = |interval| judge(|it| (it.standstill_seconds, it.interval_ms) = (50.0, interval)).0;
    assert_eq!(
        [60_000, 1000].map(with),
        [Verdict::KeepingUp, Verdict::Stalled]
    );
}

#[test]
fn a_backlog_is_no_stall_while_the_job_reads() {
    let with = |seconds_left| {
        let backlog = Estimate {
            left: 2_500_000,
            seconds_left,
            ..Estimate::default()
        };
        judge(|view| view.sources[0].backlog = Some(backlog))
    };
    let texts = vec!["Source `views` is 2.5M records behind.".to_owned()];
    assert_eq!(with(Some(9.0)), (Verdict::CatchingUp, texts.clone()));
    assert_eq!(with(None), (Verdict::Behind, texts));
}
