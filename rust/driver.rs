//! Runs a job on logits: shares the instances among threads, and gives those that the fast kernels
//! doubt to the careful ones.

use std::ops::Range;

use crate::Stop;
use crate::kernels::{Doubts, Kernels, Pass};
use crate::layout::{Job, Panel, Paneling, Plan, Tile};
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
    match job.in_float32 {
        // Short rows spend much of their time between loops, which wider tiles spread out, if there
        // are enough to repay their buffers. Each lane is an instance, so no result depends on this.
        true if job.classes <= 24 && job.instances() > 256 => {
            dispatch::<f32, 4, _>(cap, Run { job, team })
        }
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
        let Some(shape) = Paneling::of::<V>(job, &plan) else {
            if instances <= chunk {
                return Worker::<V>::new(job, None)?.work(0..instances);
            }
            return team
                .share(instances, chunk, || Worker::<V>::new(job, None), Worker::work)
                .map(drop);
        };
        let on_copies = |panel: &mut Panel<V>, range: Range<usize>| {
            let copy = panel.job(job)?;
            let mut worker = Worker::<V>::new(&copy, None)?;
            range.clone().step_by(shape.instances).try_for_each(|first| {
                let part = first..range.end.min(first + shape.instances);
                // SAFETY: by the contract of `run`. It also holds for the copy, at these instances.
                unsafe { panel.fill(job, part.clone()) };
                worker.work(part)
            })
        };
        let chunk = chunk.next_multiple_of(shape.instances);
        team.share(instances, chunk, || Panel::new(job, shape), on_copies).map(drop)
    }
}

/// One thread's buffers. Most jobs never need those for the last pass.
struct Worker<'a, V: Vector> {
    job: &'a Job<'a>,
    team: Option<&'a Team<'a>>,
    fast: (Tile<'a, V>, Kernels<V>),
    careful: Option<Box<Careful<'a, V::Double>>>,
    /// The instances that wait for each pass.
    queues: [Vec<usize>; Pass::COUNT],
}

type Careful<'a, V> = (Tile<'a, V>, Kernels<V>);

impl<'a, V: Vector> Worker<'a, V> {
    fn new(job: &'a Job<'a>, team: Option<&'a Team<'a>>) -> Result<Self, Stop> {
        // SAFETY: by the contract of `run`, which gives each instance to one worker.
        let tile = unsafe { Tile::new(job, team)? };
        let fast = (tile, Kernels::new(job));
        Ok(Worker { job, team, fast, careful: None, queues: Default::default() })
    }

    fn work(&mut self, instances: Range<usize>) -> Result<(), Stop> {
        let (wanted, size) = (self.job.wanted(), self.fast.0.capacity());
        self.queues.iter_mut().for_each(Vec::clear);
        for first in instances.clone().step_by(size) {
            let (tile, kernels) = &mut self.fast;
            tile.select_run(first..instances.end, wanted);
            // Those that wait are best gathered while they are still in cache.
            if enqueue(&mut self.queues, kernels.measure(tile, Pass::First)?, tile) >= 4 * size {
                self.gather(size)?;
            }
        }
        self.gather(1)?;
        self.settle()
    }

    /// Runs the passes between the first and the last, while `least` instances wait for one.
    fn gather(&mut self, least: usize) -> Result<(), Stop> {
        let ((tile, kernels), wanted) = (&mut self.fast, self.job.wanted());
        for pass in Pass::BETWEEN {
            while self.queues[pass as usize].len() >= least {
                let queue = &mut self.queues[pass as usize];
                let left = queue.len().saturating_sub(tile.capacity());
                // SAFETY: the first pass has written these instances' results.
                unsafe { tile.revisit(&queue[left..], wanted & pass.outputs()) };
                queue.truncate(left);
                enqueue(&mut self.queues, kernels.measure(tile, pass)?, tile);
            }
        }
        Ok(())
    }

    /// Runs the last pass.
    fn settle(&mut self) -> Result<(), Stop> {
        let (last, wanted) = (&self.queues[Pass::Last as usize], self.job.wanted());
        if last.is_empty() {
            return Ok(());
        }
        let (tile, kernels) = &mut **match &mut self.careful {
            Some(careful) => careful,
            None => {
                // SAFETY: as in `new`.
                let tile = unsafe { Tile::new(self.job, self.team)? };
                self.careful.insert(Box::new((tile, Kernels::new(self.job))))
            }
        };
        for numbers in last.chunks(tile.capacity()) {
            // SAFETY: the first pass has written these instances' results.
            unsafe { tile.revisit(numbers, wanted & Pass::Last.outputs()) };
            kernels.settle(tile)?;
        }
        Ok(())
    }
}

/// Returns the length of the longest queue that grew, but for the last.
#[inline(always)]
fn enqueue<V: Vector>(queues: &mut [Vec<usize>], doubts: Doubts, tile: &Tile<V>) -> usize {
    let mut longest = 0;
    for (pass, (queue, bits)) in queues.iter_mut().zip(doubts).enumerate() {
        if bits != 0 {
            queue.extend(tile.instances_in(bits));
            longest = longest.max(if pass == Pass::Last as usize { 0 } else { queue.len() });
        }
    }
    longest
}
