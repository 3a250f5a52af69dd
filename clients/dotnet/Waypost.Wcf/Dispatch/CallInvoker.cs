using System.ServiceModel.Dispatcher;
using System.Transactions;
using Waypost.Wcf.Channels;

namespace Waypost.Wcf.Dispatch;

/// <summary>
/// Runs an operation so that its sends join its call, and notes that it returned.
/// <paramref name="transaction"/> is null unless the operation has <c>TransactionScopeRequired</c>.
/// </summary>
internal sealed class CallInvoker(IOperationInvoker inner, TransactionOptions? transaction) : IOperationInvoker
{
    /// <summary>Mono blocks a thread for a Begin and End pair in any case. Running both here keeps them in one scope.</summary>
    public bool IsSynchronous => inner.IsSynchronous || WcfRuntime.IsMono;

    public object[] AllocateInputs() => inner.AllocateInputs();

    public object? Invoke(object instance, object[] inputs, out object[] outputs)
    {
        // .NET Framework has opened the transaction, and commits it before the call completes. Mono opens none.
        using var scope = WcfRuntime.IsMono && transaction is { } options ? new TransactionScope(TransactionScopeOption.Required, options) : null;
        using var running = new RunningCall();
        outputs = [];
        var result = WasHandledBefore(running.Call) ? null
            : inner.IsSynchronous ? inner.Invoke(instance, inputs, out outputs)
            : inner.InvokeEnd(instance, out outputs, inner.InvokeBegin(instance, inputs, _ => { }, null));
        running.Call.Context.ThrowIfScopeAborted();
        scope?.Complete();
        running.Call.OperationReturned();
        return result;
    }

    public IAsyncResult InvokeBegin(object instance, object[] inputs, AsyncCallback callback, object state)
    {
        using var running = new RunningCall();
        return WasHandledBefore(running.Call) ? AsyncResult.Completed(callback, state) : inner.InvokeBegin(instance, inputs, callback, state);
    }

    public object? InvokeEnd(object instance, out object[] outputs, IAsyncResult result)
    {
        using var running = new RunningCall();
        outputs = [];
        var wasPassedOver = result is AsyncResult;
        var value = wasPassedOver ? null : inner.InvokeEnd(instance, out outputs, result);
        running.Call.OperationReturned();
        return value;
    }

    /// <summary>Joins the call to the operation's transaction, in which the program's inbox, if it has one, records it.</summary>
    private bool WasHandledBefore(Call call) => transaction is not null && !call.Context.EnterScope();

    /// <summary>Makes the call the library's current one, until it is disposed.</summary>
    private sealed class RunningCall : IDisposable
    {
        public RunningCall()
        {
            Call.OperationReached();
            Library.OperationContext.Current = Call.Context;
        }

        public Call Call { get; } = Call.Current ?? throw new InvalidOperationException("the operation is not running for a queued call");

        public void Dispose() => Library.OperationContext.Current = null;
    }
}
