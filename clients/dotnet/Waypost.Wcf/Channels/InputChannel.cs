using System.ServiceModel;
using System.ServiceModel.Channels;
using Waypost.Wcf.Dispatch;

namespace Waypost.Wcf.Channels;

/// <summary>
/// Gives WCF one call at a time. WCF dispatches a message inside the callback of its receive, so
/// answering that receive runs the operation.
/// </summary>
internal sealed class InputChannel(QueueListener listener, HostedService service) : QueueChannel(listener), IInputChannel
{
    private readonly object _turn = service.NewTurn();

    /// <summary>Completes when WCF asks for the next message.</summary>
    private volatile TaskCompletionSource<PendingReceive> _asked = new(TaskCreationOptions.RunContinuationsAsynchronously);

    public EndpointAddress LocalAddress => new(listener.Uri);

    public static NotSupportedException NotUsedByHosts() => new("a Waypost queue is read by a ServiceHost, which calls only BeginTryReceive");

    /// <summary>A receive waits until the host closes, whatever its timeout, since a host would only ask again.</summary>
    public IAsyncResult BeginTryReceive(TimeSpan timeout, AsyncCallback callback, object state)
    {
        var receive = new PendingReceive(callback, state);
        _asked.SetResult(receive);
        return receive.Result;
    }

    public bool EndTryReceive(IAsyncResult result, out Message? message)
    {
        message = AsyncResult.End<Message?>(result);

        // .NET takes true without a message as the end of input. Mono would dispatch the null, and wants false.
        return message is not null || !WcfRuntime.IsMono;
    }

    /// <summary>Runs one call through WCF, and throws unless all of it has succeeded.</summary>
    public async Task HandleAsync(Library.OperationContext context, CancellationToken stop)
    {
        // Only the operation's sends belong to the call. Those of an IErrorHandler must outlast its failure.
        Library.OperationContext.Current = null;
        var (call, message) = service.Read(context);
        using (message)
        {
            await AskedOrStoppedAsync(stop).ConfigureAwait(false);
            stop.ThrowIfCancellationRequested();
            var receive = _asked.Task.Result;
            _asked = new(TaskCreationOptions.RunContinuationsAsynchronously);
            lock (_turn)
            {
                call.Dispatch(() => receive.Answer(message));
            }

            // Mono has finished by now. .NET may have put the call off, for a throttle, a lock or an async operation.
            // If it asks for the next message without having begun this one, it has refused this one.
            if (!WcfRuntime.IsMono)
            {
                await Task.WhenAny(call.Completion, AskedOrStoppedAsync(stop)).ConfigureAwait(false);
                await call.CompleteOrWithdrawAsync().ConfigureAwait(false);
            }
        }

        call.ThrowUnlessSucceeded(stop);
    }

    /// <summary>Answers WCF's next receive with the end of input.</summary>
    public void EndInput() => _ = _asked.Task.ContinueWith(asked => asked.Result.Answer(null), TaskScheduler.Default);

    public Message Receive() => throw NotUsedByHosts();

    public Message Receive(TimeSpan timeout) => throw NotUsedByHosts();

    public bool TryReceive(TimeSpan timeout, out Message message) => throw NotUsedByHosts();

    public bool WaitForMessage(TimeSpan timeout) => throw NotUsedByHosts();

    public IAsyncResult BeginReceive(AsyncCallback callback, object state) => throw NotUsedByHosts();

    public IAsyncResult BeginReceive(TimeSpan timeout, AsyncCallback callback, object state) => throw NotUsedByHosts();

    public Message EndReceive(IAsyncResult result) => throw NotUsedByHosts();

    public IAsyncResult BeginWaitForMessage(TimeSpan timeout, AsyncCallback callback, object state) => throw NotUsedByHosts();

    public bool EndWaitForMessage(IAsyncResult result) => throw NotUsedByHosts();

    private async Task AskedOrStoppedAsync(CancellationToken stop)
    {
        var asked = _asked.Task;
        if (!asked.IsCompleted)
        {
            var stopped = new TaskCompletionSource<bool>(TaskCreationOptions.RunContinuationsAsynchronously);
            using var registration = stop.Register(() => stopped.SetResult(true));
            await Task.WhenAny(asked, stopped.Task).ConfigureAwait(false);
        }
    }

    private sealed class PendingReceive
    {
        private readonly TaskCompletionSource<Message?> _message = new();

        public PendingReceive(AsyncCallback callback, object state) => Result = new(_message.Task, callback, state);

        public AsyncResult Result { get; }

        /// <summary>Runs WCF's callback on this thread.</summary>
        public void Answer(Message? message)
        {
            _message.SetResult(message);
            Result.CallBack();
        }
    }
}
