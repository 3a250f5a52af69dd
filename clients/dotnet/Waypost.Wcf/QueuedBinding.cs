using System.ServiceModel;
using System.ServiceModel.Channels;

namespace Waypost.Wcf;

/// <summary>What both bindings share, under the names of <c>MsmqBindingBase</c>. A retry setting that is null leaves the queue's as it is.</summary>
public abstract class QueuedBinding : Binding
{
    private protected QueuedBinding(string kind) => Settings = Library.BindingReader.Defaults(kind);

    public int? ReceiveRetryCount { get => Settings.ReceiveRetryCount; set => Settings.ReceiveRetryCount = value; }

    public int? MaxRetryCycles { get => Settings.MaxRetryCycles; set => Settings.MaxRetryCycles = value; }

    public TimeSpan? RetryCycleDelay { get => Settings.RetryCycleDelay; set => Settings.RetryCycleDelay = value; }

    public ReceiveErrorHandling ReceiveErrorHandling
    {
        get => Enums.Convert<ReceiveErrorHandling>(Settings.EffectiveReceiveErrorHandling);
        set => Settings.ReceiveErrorHandling = Enums.Convert<Library.ReceiveErrorHandling>(value);
    }

    public long MaxReceivedMessageSize { get => Settings.EffectiveMaxReceivedMessageSize!.Value; set => Settings.MaxReceivedMessageSize = value; }

    /// <summary><see cref="TimeSpan.MaxValue"/> is no limit.</summary>
    public TimeSpan TimeToLive { get => Settings.EffectiveTimeToLive ?? TimeSpan.MaxValue; set => Settings.TimeToLive = value; }

    /// <summary>False only keeps calls out of a <c>TransactionScope</c>. They are durable, and forwarded exactly once, either way.</summary>
    public bool ExactlyOnce { get => Settings.ExactlyOnce; set => Settings.ExactlyOnce = value; }

    public bool UseSourceJournal { get => Settings.UseSourceJournal; set => Settings.UseSourceJournal = value; }

    /// <summary>The name of a private queue on the client's machine, or null for the system's dead-letter queue.</summary>
    public string? DeadLetterQueueName { get => Settings.DeadLetterQueue; set => Settings.DeadLetterQueue = value; }

    /// <summary>An endpoint without an address.</summary>
    internal Library.Endpoint Settings { get; set; }
}
