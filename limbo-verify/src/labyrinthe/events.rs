use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};

use crate::RawJson;
use crate::event::text_enum::text_enum;

/// The `data` of a Labyrinthe event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Data {
    /// `message.status_changed`
    MessageStatusChanged(MessageStatusChanged),
    /// `campaign.completed`
    CampaignCompleted(CampaignCompleted),
    /// `balance.low`
    BalanceLow(BalanceLow),
    /// `otp.verified`
    OtpVerified(Otp),
    /// `otp.failed`
    OtpFailed(Otp),
    /// `test.ping`
    TestPing(TestPing),
    /// A type that this version does not know; [`Event::kind`](crate::Event::kind) names it.
    Unknown(RawJson),
}

/// A message moved to another status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct MessageStatusChanged {
    /// Labyrinthe's id for the message.
    pub message_id: String,
    /// The phone number it is for.
    pub recipient: String,
    /// The status it has now.
    pub status: MessageStatus,
    /// The carrier's id for the message.
    pub provider_message_id: Option<String>,
    /// The campaign it belongs to.
    pub campaign_id: Option<String>,
    /// The reference that you gave it.
    pub reference: Option<String>,
    /// Why it failed, as a code.
    pub error_code: Option<String>,
    /// Why it failed, in words.
    pub error_message: Option<String>,
}

/// Every message of a campaign has reached a final status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CampaignCompleted {
    /// Labyrinthe's id for the campaign.
    pub campaign_id: String,
    /// Its name.
    pub name: Option<String>,
    /// How many people it went to.
    pub recipients_count: Option<i64>,
    /// How many messages ended in each status.
    #[serde(default, deserialize_with = "empty_if_absent")]
    pub messages_by_status: HashMap<MessageStatus, i64>,
    /// What it cost.
    pub credits_charged: Option<i64>,
    /// When it ended.
    pub completed_at: Option<Timestamp>,
}

fn empty_if_absent<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<HashMap<MessageStatus, i64>, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// The account's credits fell below its threshold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BalanceLow {
    /// The credits left, which may be negative.
    pub balance: i64,
    /// The threshold.
    pub threshold: i64,
}

/// How a one-time code ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Otp {
    /// Labyrinthe's id for the code.
    pub otp_id: String,
    /// The phone number it went to.
    pub phone: String,
    /// How it ended.
    pub status: OtpStatus,
    /// Why it failed.
    pub reason: Option<OtpReason>,
    /// When the right code was entered.
    pub verified_at: Option<Timestamp>,
}

/// A test event, which has no fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TestPing {}

text_enum! {
    /// A message's status.
    MessageStatus {
        Queued = "queued",
        Submitted = "submitted",
        Sent = "sent",
        Delivered = "delivered",
        Failed = "failed",
        Rejected = "rejected",
        Expired = "expired",
        Undeliverable = "undeliverable",
    }
}

impl MessageStatus {
    /// Whether no status follows this one. An unknown status is not taken as final.
    pub fn is_final(&self) -> bool {
        matches!(
            self,
            Self::Delivered | Self::Failed | Self::Rejected | Self::Expired | Self::Undeliverable
        )
    }

    /// Whether this status should replace `current`, given that events arrive in any order.
    ///
    /// The order is `queued`, `submitted`, `sent`, any unknown status, then the final ones.
    ///
    /// ```
    /// use limbo_verify::labyrinthe::MessageStatus::{Delivered, Sent};
    ///
    /// assert!(Delivered.supersedes(&Sent));
    /// assert!(!Sent.supersedes(&Delivered));
    /// ```
    pub fn supersedes(&self, current: &Self) -> bool {
        let stage = |status: &Self| match status {
            Self::Queued => 0,
            Self::Submitted => 1,
            Self::Sent => 2,
            _ if status.is_final() => 4,
            _ => 3,
        };
        stage(self) > stage(current)
    }
}

text_enum! {
    /// How a one-time code ended.
    OtpStatus {
        Verified = "verified",
        Failed = "failed",
        Expired = "expired",
    }
}

text_enum! {
    /// Why a one-time code failed.
    OtpReason {
        MaxAttemptsReached = "max_attempts_reached",
        Expired = "expired",
    }
}
