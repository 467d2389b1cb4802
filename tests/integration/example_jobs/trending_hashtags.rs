use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{crash, example};
use crate::harness::*;

const WINDOW_SECONDS: i64 = 300;
const DELAY_SECONDS: i64 = 5;

struct Post {
    second: i64,
    tags: Vec<String>,
}

impl Post {
    /// A tag that is hot for a while, and many that occur once. Too few are hot to fill the ten, so
    /// thousands tie for the rest.
    fn nth(second: i64) -> Self {
        let stem = ["größer", "東京", "हिन्दी"][second as usize % 3];
        let rare =
            (0..12).map(|tag| format!("#once_only_{}", (second * 12 + tag) * 7919 % 100_003));
        Self {
            second,
            tags: rare.chain([format!("#{stem}_{}", second / 200)]).collect(),
        }
    }

    fn record(&self) -> Record {
        let (hot, rare) = self.tags.split_last().unwrap();
        let text = format!("Look # here,{hot}{}。", rare.join(", ").to_uppercase());
        Record::new(json!({"text": text, "ts": START + self.second * 1000}).to_string())
    }
}

fn top_ten(posts: &[Post], end: i64) -> BTreeMap<String, f64> {
    let mut uses = BTreeMap::<_, u32>::new();
    let window = end - WINDOW_SECONDS..end;
    let held = posts.iter().filter(|post| window.contains(&post.second));
    for tag in held.flat_map(|post| &post.tags) {
        *uses.entry(tag).or_default() += 1;
    }
    let mut ranking: Vec<_> = uses.into_iter().collect();
    ranking.sort_by_key(|(tag, uses)| (Reverse(*uses), *tag));
    let top = ranking.into_iter().take(10);
    top.map(|(tag, uses)| (tag.clone(), f64::from(uses)))
        .collect()
}

#[test]
fn redis_holds_just_the_current_ten_at_any_parallelism() {
    let (input, redis) = (Topic::new(1), Redis::start());
    let mut job =
        example("trending-hashtags", &[("posts", &input)]).with("sinks.top_ten.url", &*redis.url);
    let posts: Vec<_> = (0..620).map(Post::nth).collect();
    let wait_for_ten_of = |process: &mut Process, sent: usize| {
        let expected = top_ten(&posts, posts[sent - 1].second - DELAY_SECONDS);
        process.wait_until("the current ten", |_| {
            let set = BTreeMap::from_iter(redis.sorted_set("trending"));
            assert!([0, 10].contains(&set.len()), "a reader saw {set:?}");
            set == expected
        });
    };
    let send = |posts: &[Post]| input.send_records(posts.iter().map(Post::record));

    send(&posts[..12]);
    let mut process = job.start();
    wait_for_ten_of(&mut process, 12);
    send(&posts[12..350]);
    wait_for_ten_of(&mut process, 350);
    send(&posts[350..]);
    crash(&mut job, process);
    let mut process = job.start();
    wait_for_ten_of(&mut process, posts.len());
    process.stop();
    job.assert_no_dead_letters();
}
