use serde::{Deserialize, Serialize};

use crate::RawJson;
use crate::event::text_enum::text_enum;

/// The `data` of a LimAI event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Data {
    /// `DOCUMENT_EXTRACTED`. Look at its `status`: a failure can arrive under this name too.
    DocumentExtracted(DocumentExtracted),
    /// `DOCUMENT_REVIEWED`
    DocumentReviewed(DocumentReviewed),
    /// `DOCUMENT_EXTRACTION_FAILED`, whose fields LimAI does not document.
    DocumentExtractionFailed(RawJson),
    /// `DOCUMENT_VALIDATED`, whose fields LimAI does not document.
    DocumentValidated(RawJson),
    /// A type that this version does not know, as those of agents, classifiers and splitters are;
    /// [`Event::kind`](crate::Event::kind) names it.
    Unknown(RawJson),
}

/// What a LimAI event is about. Any of these may be absent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Meta {
    /// The organisation.
    pub organization_id: Option<String>,
    /// The deployment; classifier and splitter events have none.
    pub deployment_id: Option<String>,
    /// The extraction schema.
    pub extraction_schema_id: Option<String>,
    /// The document.
    pub file_id: Option<String>,
    /// The job; reviews have none.
    pub job_id: Option<String>,
}

/// An extraction ended, well or badly.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DocumentExtracted {
    /// How it went.
    pub status: ExtractionStatus,
    /// Why it failed.
    pub error_message: Option<String>,
}

/// Someone reviewed a document's rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DocumentReviewed {
    /// The review's status.
    pub status: ReviewStatus,
    /// How many rows were accepted.
    pub accepted_rows_count: u64,
    /// How many rows there are.
    pub total_rows_count: u64,
}

text_enum! {
    /// How an extraction went.
    ExtractionStatus {
        Success = "success",
        Failed = "failed",
    }
}

text_enum! {
    /// A review's status.
    ReviewStatus {
        Reviewed = "reviewed",
    }
}
