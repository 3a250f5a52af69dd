using Waypost.Messaging;

namespace Waypost.ServiceModel;

/// <summary>The call that a handler is running for.</summary>
public sealed class OperationContext
{
    private static readonly AsyncLocal<OperationContext?> Running = new();

    private MessageQueueTransaction? _transaction;
    private volatile bool _hasEnded;

    internal OperationContext(Message message, NodeConnection node) => (Message, Node) = (message, node);

    /// <summary>Null outside a handler, also in a task that has outlived its handler.</summary>
    public static OperationContext? Current
    {
        get => Running.Value is { _hasEnded: false } context ? context : null;
        internal set => Running.Value = value;
    }

    /// <summary>Its id, sender, times and attempt.</summary>
    public Message Message { get; }

    public NodeConnection Node { get; }

    /// <summary>The host commits it together with the end of the call. Clients of contracts join it by themselves.</summary>
    public MessageQueueTransaction Transaction =>
        UsesInbox ? throw SendsWouldBeLost() : LazyInitializer.EnsureInitialized(ref _transaction, MessageQueueTransaction.Begun)!;

    /// <summary>The ambient transaction that the host has begun for the handler, if it asked for one.</summary>
    internal System.Transactions.Transaction? Scope { get; set; }

    /// <summary>A repeat of this call will be passed over, so nothing may wait for the call's end to commit.</summary>
    internal bool UsesInbox { get; private set; }

    /// <summary>The transaction of the running call, if the ambient transaction is its own and what is sent there commits with its end.</summary>
    internal static MessageQueueTransaction? TransactionOfScope(NodeConnection node) =>
        Current is { Scope: { } scope, UsesInbox: false } context && context.Node == node && scope.Equals(System.Transactions.Transaction.Current)
            ? context.Transaction
            : null;

    /// <summary>
    /// A host calls it inside the scope that it has begun, before the handler. False if the default inbox
    /// knows the call as handled, so that the handler must not run again.
    /// </summary>
    internal bool EnterScope()
    {
        Scope = System.Transactions.Transaction.Current;
        if (Scope is null || Inbox.Default is not { } inbox)
        {
            return true;
        }

        UseInbox();
        return ScopeWork.Current!.TryRecord(inbox, Message);
    }

    /// <summary>
    /// A host calls it after the handler, before it completes its scope. Mono's scope ends without an exception
    /// if its transaction has been rolled back and has no resource, and the call would be settled.
    /// </summary>
    internal void ThrowIfScopeAborted()
    {
        if (Scope?.TransactionInformation.Status == System.Transactions.TransactionStatus.Aborted)
        {
            throw new System.Transactions.TransactionAbortedException("the operation's transaction was rolled back");
        }
    }

    internal void UseInbox() => UsesInbox = _transaction is null ? true : throw SendsWouldBeLost();

    /// <summary>Returns the transaction, if the handler has used it.</summary>
    internal MessageQueueTransaction? End()
    {
        _hasEnded = true;
        return _transaction;
    }

    private static InvalidOperationException SendsWouldBeLost() => new(
        "a call that an inbox records is not handled again after a crash, so what it sends with its end could be lost; send through an outbox");
}
