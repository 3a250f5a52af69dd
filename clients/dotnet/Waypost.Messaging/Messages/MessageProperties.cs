using System.ComponentModel;
using Waypost.Messaging.Wire;

namespace Waypost.Messaging;

/// <summary>The properties that a queue gives to each object that is sent without a <see cref="Message"/>.</summary>
public class DefaultPropertiesToSend : MessageProperties
{
    public DefaultPropertiesToSend()
        : base(new Envelope(), null)
    {
    }
}

/// <summary>What a sender can say about a message.</summary>
public abstract class MessageProperties : Component
{
    /// <summary>By their bit in <see cref="AcknowledgeTypes"/>.</summary>
    private static readonly string[] Receipts = ["arrived", "received", "not_arrived", "not_received"];

    private protected MessageProperties(Envelope wire, NodeConnection? node)
    {
        (Wire, Node) = (wire, node);

        // Few programs dispose their messages, and Component's finalizer would keep each body for another collection.
#pragma warning disable CA1816
        GC.SuppressFinalize(this);
#pragma warning restore CA1816
    }

    public string Label { get => Wire.Label ?? ""; set => Wire.Label = value; }

    public MessagePriority Priority
    {
        get => (MessagePriority?)Wire.Priority ?? MessagePriority.Normal;
        set => Wire.Priority = value is >= MessagePriority.Lowest and <= MessagePriority.Highest
            ? (int)value
            : throw new ArgumentOutOfRangeException(nameof(value), "priorities go from Lowest to Highest");
    }

    public int AppSpecific { get => (int)(Wire.AppSpecific ?? 0); set => Wire.AppSpecific = (uint)value; }

    public byte[] Extension { get => Wire.ExtensionBase64 ?? []; set => Wire.ExtensionBase64 = value; }

    public MessageQueue? ResponseQueue { get => QueueAt(Wire.ReplyTo); set => Wire.ReplyTo = value?.Path; }

    public MessageQueue? AdministrationQueue { get => QueueAt(Wire.AdminQueue); set => Wire.AdminQueue = value?.Path; }

    public AcknowledgeTypes AcknowledgeType
    {
        get => (AcknowledgeTypes)(Wire.Receipts?.Sum(one => one.Value ? 1 << Array.IndexOf(Receipts, one.Key) : 0) ?? 0);
        set => Wire.Receipts = value == AcknowledgeTypes.None
            ? null
            : Receipts.Where((_, bit) => (((int)value >> bit) & 1) != 0).ToDictionary(name => name, _ => true);
    }

    public TimeSpan TimeToReachQueue { get => Wire.TimeToReachQueue ?? Message.InfiniteTimeout; set => Wire.TimeToReachQueue = Limit(value); }

    public TimeSpan TimeToBeReceived { get => Wire.TimeToBeReceived ?? Message.InfiniteTimeout; set => Wire.TimeToBeReceived = Limit(value); }

    public bool UseJournalQueue { get => Wire.Journal ?? false; set => Wire.Journal = value; }

    /// <summary>Has no effect: every message is on disk before its send returns.</summary>
    public bool Recoverable { get; set; }

    /// <summary>Has no effect: dead letters are always kept.</summary>
    public bool UseDeadLetterQueue { get; set; }

    /// <summary>Has no effect: links between nodes are always encrypted.</summary>
    public bool UseEncryption { get; set; }

    /// <summary>Has no effect: links use TLS 1.3.</summary>
    public EncryptionAlgorithm EncryptionAlgorithm { get; set; } = EncryptionAlgorithm.Rc2;

    /// <summary>Has no effect: messages are not signed one by one.</summary>
    public HashAlgorithm HashAlgorithm { get; set; } = HashAlgorithm.Md5;

    /// <summary>Has no effect: the sending machine is always authenticated.</summary>
    public bool UseAuthentication { get; set; }

    /// <summary>Has no effect: no user's identity travels with a message.</summary>
    public bool AttachSenderId { get; set; } = true;

    /// <summary>Has no effect: <c>waypost trace</c> finds any message.</summary>
    public bool UseTracing { get; set; }

    /// <summary>The body's media type.</summary>
    public string? ContentType { get => Wire.ContentType; set => Wire.ContentType = value; }

    /// <summary>Named texts, which every interface of a node shows.</summary>
    public IDictionary<string, string> Headers => Wire.Headers ??= [];

    /// <summary>Ordered consumers handle one group's messages in turn. By default each machine is a group.</summary>
    public string? Group { get => Wire.Group; set => Wire.Group = value; }

    /// <summary>From the send until receivers can see the message.</summary>
    public TimeSpan? Delay { get => Wire.Delay; set => Wire.Delay = value is { } delay ? Limit(delay) : null; }

    internal Envelope Wire { get; }

    private protected NodeConnection? Node { get; }

    private protected MessageQueue? QueueAt(string? path) => path is null ? null : new(path, Node ?? NodeConnection.Default);

    private static TimeSpan? Limit(TimeSpan length) =>
        length < TimeSpan.Zero ? throw new ArgumentException("a message's timer cannot be negative")
        : length >= Message.InfiniteTimeout || length == MessageQueue.InfiniteTimeout ? null
        : length;
}
