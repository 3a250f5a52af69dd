using Waypost.Messaging;
using Waypost.Messaging.Wire;

namespace Waypost.ServiceModel;

/// <summary>The message of a client's call, and the transaction that it joins.</summary>
internal static class OutgoingCall
{
    /// <summary>A message without a body, with the endpoint's timer, priority and dead-letter queue.</summary>
    public static Message Create(Endpoint endpoint)
    {
        var envelope = new Envelope
        {
            Headers = Tracing.Headers(),
            Priority = (int)endpoint.Priority,
            TimeToBeReceived = endpoint.EffectiveTimeToLive,
            DeadLetterQueue = endpoint.DeadLetterQueue,
            Journal = endpoint.UseSourceJournal ? true : null,
        };
        return new(envelope, null);
    }

    /// <summary>Inside a handler, the message is only stored when the handler's own call is settled.</summary>
    public static Task SendAsync(Message message, Endpoint endpoint, NodeConnection? node, CancellationToken cancel)
    {
        var context = OperationContext.Current;
        var queue = new MessageQueue(endpoint.Address, node ?? context?.Node ?? NodeConnection.Default);

        // As under WCF, only a binding with exactlyOnce looks at a TransactionScope.
        if (endpoint.ExactlyOnce && ScopeWork.TrySend(queue, message))
        {
            return Task.CompletedTask;
        }

        // A call that has stepped out of its scope, or never looks at one, asks for no transaction.
        if (context?.Node != queue.Node || context is { UsesInbox: true, Scope: not null })
        {
            return queue.SendAsync(message, cancel);
        }

        queue.Send(message, context.Transaction);
        return Task.CompletedTask;
    }
}
