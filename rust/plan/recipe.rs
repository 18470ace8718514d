//! What an index was asked to be.

use std::sync::Arc;

use crate::algorithm::Method;
use crate::collect::Store;
use crate::error::{Error, Result};
use crate::metric::{Metric, Norm};
use crate::storage::{Buffer, Rows};

#[derive(Clone)]
pub struct Recipe {
    pub metric: Arc<Metric>,
    /// How messages name the metric.
    pub label: String,
    /// Whether the metric declares the triangle inequality.
    pub triangle: bool,
    /// `None` leaves the choice to the index.
    pub method: Option<Method>,
    pub seed: u64,
    /// The user's own queries, for an approximate algorithm to calibrate on.
    pub calibration: Option<Rows>,
}

impl Recipe {
    pub fn store(&self, points: &Rows, subset: Option<&Buffer<u32>>) -> Result<Store> {
        Store::new(points.clone(), self.metric.clone(), subset.cloned())
    }

    pub fn norm(&self) -> Option<Norm> {
        self.metric.routine.geometry().map(|geometry| geometry.norm)
    }

    /// Fails if the method that was asked for cannot serve these points.
    pub fn check(&self, points: &Rows) -> Result {
        let obstacle =
            self.method.and_then(|method| Some((method.name(), self.obstacle(method, points)?)));
        obstacle.map_or(Ok(()), |(name, reason)| {
            Err(Error::Unsuitable(format!("algorithm '{name}' cannot be used: {reason}")))
        })
    }

    /// Why a method cannot serve these points, if it cannot.
    pub fn obstacle(&self, method: Method, points: &Rows) -> Option<String> {
        let (label, geometry) = (&self.label, self.metric.routine.geometry());
        let is_euclidean = geometry.is_some_and(|geometry| geometry.is_euclidean());
        let has_triangles = geometry.is_some_and(|geometry| geometry.has_triangles());
        let is_metric = has_triangles || self.triangle && self.norm() != Some(Norm::Dot);
        Some(match method {
            Method::Direct | Method::Stream | Method::Scan => return None,
            _ if points.is_sparse() => "it needs dense rows, and these are sparse".into(),
            Method::Lsh if !is_euclidean => {
                format!("it takes Euclidean, cosine and transforms over them, not {label}")
            }
            Method::KdTree if self.norm().is_some_and(Norm::allows_nan) => return None,
            Method::KdTree | Method::BallTree if !is_metric => {
                format!("{label} does not declare the triangle inequality, which a tree prunes by")
            }
            Method::KdTree if !self.norm().is_some_and(Norm::has_boxes) => {
                format!(
                    "it prunes by boxes, which say nothing about {label}; 'ball_tree' would work"
                )
            }
            _ => return None,
        })
    }
}
