//! The parts of one pane, in memory or spilled, which are read in order wherever they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Layout, compact};
use crate::Result;
use crate::state::{Account, Order, Spill, Spilled};
use crate::time::Time;

/// What a part is taken to use beyond its contents.
const PART_BYTES: usize = 256;
/// Before each part in a bundle: its offset, its arrival and its length, as little-endian words.
const HEAD_BYTES: usize = 24;
/// How far reading from disk runs ahead of need.
const BUNDLES_AHEAD: usize = 4;

/// A part's place: its order and, among equals, when it came.
type Rank = (Order, u64);

/// A part on its way to the instance that owns it.
pub(crate) enum Share<P> {
    Resident(P),
    /// A bundle of one, and the part's weight.
    Spilled(Spilled, usize),
}

impl<P> Share<P> {
    /// One share of `part`, perhaps empty, for each of `instances`. With `spill`, they go there.
    pub fn deal(
        layout: &impl Layout<Part = P>,
        part: P,
        instances: usize,
        mut spill: Option<&mut Spill>,
    ) -> Result<Vec<Self>> {
        let parts = layout.shares(part, instances)?;
        let share = |part| match &mut spill {
            Some(spill) => Self::spill(layout, &part, spill),
            None => Ok(Self::Resident(part)),
        };
        parts.into_iter().map(share).collect()
    }

    fn spill(layout: &impl Layout<Part = P>, part: &P, spill: &mut Spill) -> Result<Self> {
        let mut bytes = Vec::new();
        pack(&mut bytes, (Order::ANY, 0), &layout.encode(part)?);
        Ok(Self::Spilled(spill.write(&bytes)?, layout.weight(part)))
    }
}

struct Resident<P> {
    rank: Rank,
    weight: usize,
    part: P,
}

/// Spilled parts of one batch and partition. Bundles hardly overlap, so reading in order never
/// needs many at once.
struct Bundle {
    first: Rank,
    weight: usize,
    spilled: Spilled,
}

fn pack(bundle: &mut Vec<u8>, (order, arrival): Rank, encoded: &[u8]) {
    let head = [order.offset as u64, arrival, encoded.len() as u64];
    bundle.extend_from_slice(head.map(u64::to_le_bytes).as_flattened());
    bundle.extend_from_slice(encoded);
}

impl Bundle {
    fn load<L: Layout>(&self, layout: &L, loaded: &mut BTreeMap<Rank, L::Part>) -> Result<()> {
        let bytes = self.spilled.read()?;
        // A sender does not know when its part arrives, so the first rank is kept out here.
        let (mut rest, mut first) = (&bytes[..], Some(self.first));
        while let Some((head, after)) = rest.split_first_chunk::<HEAD_BYTES>() {
            let word = |at: usize| u64::from_le_bytes(head.as_chunks().0[at]);
            let order = Order {
                offset: word(0) as i64,
                ..self.first.0
            };
            let encoded;
            (encoded, rest) = after.split_at(word(2) as usize);
            let rank = first.take().unwrap_or((order, word(1)));
            loaded.insert(rank, layout.decode(encoded)?);
        }
        Ok(())
    }
}

pub(crate) struct Parts<L: Layout> {
    layout: Arc<L>,
    resident: Vec<Resident<L::Part>>,
    bundles: Vec<Bundle>,
    /// The weight of the parts that are in memory, and of those that are not.
    held: usize,
    spilled: usize,
    arrivals: u64,
    /// No spilled part comes after this.
    last_spilled: Option<Rank>,
}

impl<L: Layout> Parts<L> {
    pub fn new(layout: &Arc<L>) -> Self {
        Self {
            layout: layout.clone(),
            resident: Vec::new(),
            bundles: Vec::new(),
            held: 0,
            spilled: 0,
            arrivals: 0,
            last_spilled: None,
        }
    }

    /// Moves all parts out.
    pub fn take(&mut self) -> Self {
        let empty = Self::new(&self.layout);
        std::mem::replace(self, empty)
    }

    /// Roughly the memory in use.
    pub fn held(&self) -> usize {
        self.held
    }

    /// Roughly the memory that all parts would use.
    pub fn weight(&self) -> usize {
        self.held + self.spilled
    }

    /// How many parts are in memory.
    pub fn resident_count(&self) -> usize {
        self.resident.len()
    }

    pub fn push(&mut self, order: Order, share: Share<L::Part>) {
        let rank = (order, self.arrivals);
        self.arrivals += 1;
        match share {
            Share::Resident(part) => self.keep(rank, part),
            Share::Spilled(spilled, weight) => self.add_bundle(rank, rank, weight, spilled),
        }
    }

    fn keep(&mut self, rank: Rank, part: L::Part) {
        let weight = self.layout.weight(&part) + PART_BYTES;
        self.held += weight;
        self.resident.push(Resident { rank, weight, part });
    }

    fn add_bundle(&mut self, first: Rank, last: Rank, weight: usize, spilled: Spilled) {
        // Most panes have one or two, and a window may have very many panes.
        (self.bundles).reserve_exact(usize::from(self.bundles.len() < 4));
        self.bundles.push(Bundle {
            first,
            weight,
            spilled,
        });
        self.spilled += weight;
        self.last_spilled = self.last_spilled.max(Some(last));
    }

    /// Merges neighbours of batches up to `closed`, which together weigh up to `most`. Parts of a
    /// batch that is still open must stay apart, as others may come between them.
    pub fn merge(&mut self, closed: Time, most: usize) -> Result<()> {
        self.resident.sort_by_key(|it| it.rank);
        let mut parts = std::mem::take(&mut self.resident).into_iter().peekable();
        // Nor can parts merge across one that is on disk.
        let last_spilled = self.last_spilled;
        let is_free = |rank: Rank| rank.0.batch <= closed && Some(rank) > last_spilled;
        while let Some(first) = parts.next() {
            let (rank, mut weight, mut others) = (first.rank, first.weight, Vec::new());
            while let Some(next) =
                parts.next_if(|it| is_free(rank) && is_free(it.rank) && weight + it.weight <= most)
            {
                weight += next.weight;
                others.push(next.part);
            }
            if others.is_empty() {
                self.resident.push(first);
            } else {
                others.insert(0, first.part);
                self.held -= weight;
                self.keep(rank, self.layout.merge(others)?);
            }
        }
        Ok(())
    }

    /// Merges all parts of batches up to `closed`, the spilled ones too, and leaves them on disk.
    pub fn compact(&mut self, closed: Time, account: &mut Account) -> Result<()> {
        self.seal();
        let is_closed = |(order, _): Rank| order.batch <= closed;
        let resident = self.resident.extract_if(.., |it| is_closed(it.rank));
        let resident: Vec<_> = resident.collect();
        let bundles = Vec::from_iter(self.bundles.extract_if(.., |it| is_closed(it.first)));
        let ranks = resident.iter().map(|it| it.rank);
        let Some((first, _)) = ranks.chain(bundles.iter().map(|it| it.first)).min() else {
            return Ok(());
        };
        let before = self.weight();
        self.held -= resident.iter().map(|it| it.weight).sum::<usize>();
        self.spilled -= bundles.iter().map(|it| it.weight).sum::<usize>();

        let (layout, most) = (self.layout.clone(), account.memory.merge_bytes());
        // Splitting is by key group, of which an instance has only some.
        let shares = ((before - self.weight()) / most.max(1) + 1) * account.memory.holders() / 2;
        let resident = resident.into_iter().map(|it| (it.rank, it.part));
        let parts = in_order(layout.clone(), resident, bundles);
        compact(
            &*layout,
            parts,
            (most, shares),
            &mut account.spill,
            |part, spill| {
                self.push(first, Share::spill(&*layout, &part, spill)?);
                Ok(())
            },
        )
    }

    /// Writes out all that is in memory, in segments of about `segment_bytes`.
    pub fn spill(&mut self, spill: &mut Spill, segment_bytes: usize) -> Result<()> {
        self.resident.sort_by_key(|it| it.rank);
        self.held = 0;
        let mut parts = std::mem::take(&mut self.resident).into_iter().peekable();
        let run = |(order, _): Rank| Order { offset: 0, ..order };
        while let Some(first) = parts.peek().map(|it| it.rank) {
            let (mut bytes, mut weight, mut last) = (Vec::new(), 0, first);
            while let Some(next) = parts.next_if(|it| {
                weight == 0 || (run(it.rank) == run(first) && weight + it.weight <= segment_bytes)
            }) {
                pack(&mut bytes, next.rank, &self.layout.encode(&next.part)?);
                (weight, last) = (weight + next.weight, next.rank);
            }
            self.add_bundle(first, last, weight, spill.write(&bytes)?);
        }
        Ok(())
    }

    /// Puts the parts in order, once no more can come.
    pub(super) fn seal(&mut self) {
        self.resident.sort_by_key(|it| it.rank);
        self.bundles.sort_by_key(|it| it.first);
    }

    /// Starts to fetch what will be read first.
    pub fn read_ahead(&self) {
        let first = self.bundles.iter().take(BUNDLES_AHEAD);
        first.for_each(|bundle| bundle.spilled.read_ahead());
    }

    /// A copy of each part, in order.
    pub fn read(&self) -> impl Iterator<Item = Result<L::Part>>
    where
        L::Part: Clone,
    {
        let resident = self.resident.iter().map(|it| (it.rank, it.part.clone()));
        in_order(self.layout.clone(), resident, &self.bundles[..])
    }

    /// Each part, in order.
    pub fn drain(self) -> impl Iterator<Item = Result<L::Part>> + use<L> {
        let resident = self.resident.into_iter().map(|it| (it.rank, it.part));
        in_order(self.layout, resident, self.bundles)
    }
}

/// Merges sorted `resident` parts with those of sorted `bundles`, each loaded when its turn comes.
fn in_order<L: Layout>(
    layout: Arc<L>,
    resident: impl Iterator<Item = (Rank, L::Part)>,
    bundles: impl AsRef<[Bundle]>,
) -> impl Iterator<Item = Result<L::Part>> {
    let (mut resident, mut loaded, mut next) = (resident.peekable(), BTreeMap::new(), 0);
    std::iter::from_fn(move || {
        let bundles = bundles.as_ref();
        let own = resident.peek().map(|(rank, _)| *rank);
        let is_before = |rank: Rank, other: Option<Rank>| other.is_none_or(|other| rank < other);
        if let Some(bundle) = bundles.get(next)
            && is_before(bundle.first, own)
            && is_before(bundle.first, loaded.keys().next().copied())
        {
            let ahead = bundles.get(next + BUNDLES_AHEAD);
            ahead.inspect(|ahead| ahead.spilled.read_ahead());
            next += 1;
            if let Err(error) = bundle.load(&*layout, &mut loaded) {
                return Some(Err(error));
            }
        }
        match loaded.first_entry().filter(|it| is_before(*it.key(), own)) {
            Some(entry) => Some(Ok(entry.remove())),
            None => resident.next().map(|(_, part)| Ok(part)),
        }
    })
}
