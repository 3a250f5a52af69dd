using System.Text.Json.Serialization;

namespace Waypost.Messaging.Wire;

/// <summary>A message as its sender writes it. A null is left out.</summary>
internal class Envelope
{
    public string? To { get; set; }
    public byte[]? BodyBase64 { get; set; }
    public string? Label { get; set; }
    public int? Priority { get; set; }
    public string? ContentType { get; set; }
    public Dictionary<string, string>? Headers { get; set; }
    public string? CorrelationId { get; set; }
    public string? ReplyTo { get; set; }
    public string? Group { get; set; }
    public string? Key { get; set; }
    public TimeSpan? TimeToReachQueue { get; set; }
    public TimeSpan? TimeToBeReceived { get; set; }
    public TimeSpan? Delay { get; set; }
    public string? DeadLetterQueue { get; set; }
    public bool? Journal { get; set; }
    public string? AdminQueue { get; set; }
    public Dictionary<string, bool>? Receipts { get; set; }
    public uint? BodyType { get; set; }
    public uint? AppSpecific { get; set; }
    public byte[]? ExtensionBase64 { get; set; }

    /// <summary>A copy that later changes to this one do not reach.</summary>
    public Envelope Copy()
    {
        var copy = (Envelope)MemberwiseClone();
        copy.Headers = Headers is { Count: > 0 } ? new(Headers) : null;
        copy.ExtensionBase64 = (byte[]?)ExtensionBase64?.Clone();
        return copy;
    }
}

/// <summary>A message in a queue, with what the nodes know about it.</summary>
internal sealed class Delivery : Envelope
{
    public string Id { get; set; } = "";
    public string? Lease { get; set; }
    public bool Alone { get; set; }
    public string From { get; set; } = "";
    public DateTime SentAt { get; set; }
    public DateTime ArrivedAt { get; set; }
    public int Attempts { get; set; }
    public long Size { get; set; }
    public bool PossiblyDoubled { get; set; }
    public long LookupId { get; set; }
    public string? Cursor { get; set; }
    public string? Class { get; set; }
    public string? Destination { get; set; }
    public string? Error { get; set; }

    [JsonConverter(typeof(Utf8Converter))]
    public byte[]? Body { get => BodyBase64; set => BodyBase64 = value; }
}

internal sealed class Deliveries
{
    public List<Delivery> Messages { get; set; } = [];
}

internal sealed class Settle(string lease, string? verdict = null, string? error = null)
{
    public const string Release = "release";
    public const string Fail = "fail";

    public string Lease => lease;

    /// <summary>Null completes the message.</summary>
    public string? Verdict => verdict;

    public string? Error => error;

    public string? Subqueue { get; set; }
}

internal sealed class Committed
{
    public List<string?> Ids { get; set; } = [];
    public List<Problem> Refusals { get; set; } = [];
}

internal sealed class Problem
{
    public string Code { get; set; } = "";
    public string Detail { get; set; } = "";

    /// <summary>In a commit's answer, the first message that it concerns.</summary>
    public int Index { get; set; }
}

internal sealed class QueueView
{
    public string Name { get; set; } = "";
    public long Messages { get; set; }
    public DateTime? OldestAt { get; set; }
    public QueueSettings Settings { get; set; } = new();
    public List<QueueView> Subqueues { get; set; } = [];
}

internal sealed class QueueSettings
{
    public string? Label { get; set; }
    public int? Retries { get; set; }
    public int? RetryCycles { get; set; }
    public TimeSpan? RetryDelay { get; set; }
    public string? OnError { get; set; }
    public long? QuotaBytes { get; set; }
    public bool? Journal { get; set; }
    public long? JournalBytes { get; set; }
    public bool? Ordered { get; set; }
}
