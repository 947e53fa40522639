//! Runs a job on logits: picks the precision, shares the instances among threads, and gives those
//! that the fast kernels doubt to the careful ones.

use std::ops::Range;

use crate::Stop;
use crate::kernels::{Kernels, Pass};
use crate::layout::{Job, Plan, Tile};
use crate::simd::{InstructionSet, Task, Vector, dispatch};
use crate::team::Team;

/// The most logits that a thread takes at a time.
const CHUNK: usize = 1 << 20;
/// A tile of this many logits is shared among threads even if there are plenty, to stay interruptible.
const GIANT: usize = 1 << 24;

/// Fills the job's sinks.
///
/// # Safety
/// Every element that the job's members, axes and class count describe is readable. Each sink is
/// writable, overlaps nothing else, and has an element for each instance, or for each class of each.
/// There is at least one class, and a label for each instance if there are any.
pub unsafe fn run(job: &Job, cap: InstructionSet, team: &Team) -> Result<(), Stop> {
    if job.labels.is_some() {
        let is_bad =
            |&n: &usize| job.label(n).is_some_and(|label| label as u64 >= job.classes as u64);
        if let Some(instance) = (0..job.instances()).find(is_bad) {
            return Err(Stop::BadLabel(instance));
        }
    }
    // Sums over more members would lose digits in `f32`.
    let single =
        job.members.iter().all(|member| member.source.kind.is_single()) && job.members.len() <= 512;
    match single {
        // Short rows spend much of their time between loops, which wider tiles spread out.
        true if job.classes <= 24 => dispatch::<f32, 4, _>(cap, Run { job, team }),
        true => dispatch::<f32, 2, _>(cap, Run { job, team }),
        false => dispatch::<f64, 2, _>(cap, Run { job, team }),
    }
}

/// Made only by [`run`], whose contract it carries.
struct Run<'a> {
    job: &'a Job<'a>,
    team: &'a Team<'a>,
}

impl Task for Run<'_> {
    type Output = Result<(), Stop>;

    fn run<V: Vector>(self) -> Result<(), Stop> {
        let Run { job, team } = self;
        let (plan, instances) = (Plan::new::<V>(job), job.instances());
        let tile_size = plan.instances * job.members.len() * job.classes;
        let tiles = instances.div_ceil(plan.instances);
        if tile_size >= GIANT
            || (team.size() > 1
                && tiles < 2 * team.size()
                && tile_size >= CHUNK / 4
                && plan.blocks >= 4)
        {
            return Worker::<V>::new(job, Some(team))?.work(0..instances);
        }
        // Several chunks for each thread even out their pace.
        let most = if team.size() > 1 { tiles.div_ceil(8 * team.size()) } else { tiles };
        let chunk =
            (CHUNK / tile_size).max(16.min(GIANT / tile_size)).min(most).max(1) * plan.instances;
        team.share(instances, chunk, || Worker::<V>::new(job, None), Worker::work).map(drop)
    }
}

/// One thread's buffers. Most jobs never need those for the last pass.
struct Worker<'a, V: Vector> {
    job: &'a Job<'a>,
    team: Option<&'a Team<'a>>,
    fast: (Tile<'a, V>, Kernels<V>),
    careful: Option<Careful<'a, V::Double>>,
    doubted: [Vec<usize>; 2],
}

type Careful<'a, V> = (Tile<'a, V>, Kernels<V>);

impl<'a, V: Vector> Worker<'a, V> {
    fn new(job: &'a Job<'a>, team: Option<&'a Team<'a>>) -> Result<Self, Stop> {
        // SAFETY: by the contract of `run`, which gives each instance to one worker.
        let tile = unsafe { Tile::new(job, team)? };
        let fast = (tile.reading_ahead()?, Kernels::new(job)?);
        Ok(Worker { job, team, fast, careful: None, doubted: Default::default() })
    }

    fn work(&mut self, instances: Range<usize>) -> Result<(), Stop> {
        let ((tile, kernels), [second, last]) = (&mut self.fast, &mut self.doubted);
        let (outputs, size) = (
            [Pass::First, Pass::Second, Pass::Last].map(|pass| pass.outputs(self.job)),
            tile.capacity(),
        );
        second.clear();
        last.clear();
        for first in instances.clone().step_by(size) {
            tile.select_run(first..instances.end, outputs[0]);
            let mut doubts = kernels.measure(tile, Pass::First)?;
            // Gathering costs more than it saves if it would gather most of the tile.
            if doubts.textbook != 0 && tile.instances_in(doubts.textbook).count() * 3 > size {
                // SAFETY: the first pass has written these instances' results.
                unsafe { tile.revisit(None, outputs[1]) };
                doubts.other |= kernels.measure(tile, Pass::Second)?.other
                    & std::mem::take(&mut doubts.textbook);
            }
            if doubts.textbook | doubts.other != 0 {
                second.extend(tile.instances_in(doubts.textbook));
                last.extend(tile.instances_in(doubts.other));
            }
        }
        for numbers in second.chunks(size) {
            // SAFETY: the first pass has written these instances' results.
            unsafe { tile.revisit(Some(numbers), outputs[1]) };
            let doubts = kernels.measure(tile, Pass::Second)?;
            last.extend(tile.instances_in(doubts.other));
        }
        if last.is_empty() {
            return Ok(());
        }
        let (tile, kernels) = match &mut self.careful {
            Some(careful) => careful,
            // SAFETY: as in `new`.
            None => self
                .careful
                .insert((unsafe { Tile::new(self.job, self.team)? }, Kernels::new(self.job)?)),
        };
        for numbers in last.chunks(tile.capacity()) {
            // SAFETY: the first pass has written these instances' results.
            unsafe { tile.revisit(Some(numbers), outputs[2]) };
            kernels.settle(tile)?;
        }
        Ok(())
    }
}
