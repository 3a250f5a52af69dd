namespace Waypost.Wcf.Channels;

/// <summary>
/// The result of one of WCF's Begin methods. Unlike a task, it can say that it completed synchronously.
/// WCF then goes on in the caller's thread, which has the caller's <c>TransactionScope</c>.
/// </summary>
internal sealed class AsyncResult(Task work, AsyncCallback? callback, object? state) : IAsyncResult
{
    public object? AsyncState => state;

    public WaitHandle AsyncWaitHandle => ((IAsyncResult)work).AsyncWaitHandle;

    public bool CompletedSynchronously { get; } = work.IsCompleted;

    public bool IsCompleted => work.IsCompleted;

    private Task Work => work;

    /// <summary>Calls back when the work has ended.</summary>
    public static IAsyncResult Begin(Task work, AsyncCallback? callback, object? state)
    {
        var result = new AsyncResult(work, callback, state);
        if (result.CompletedSynchronously)
        {
            result.CallBack();
        }
        else
        {
            work.ConfigureAwait(false).GetAwaiter().OnCompleted(result.CallBack);
        }

        return result;
    }

    public static IAsyncResult Completed(AsyncCallback? callback, object? state) => Begin(Task.CompletedTask, callback, state);

    public static void End(IAsyncResult result) => ((AsyncResult)result).Work.GetAwaiter().GetResult();

    public static T End<T>(IAsyncResult result) => ((Task<T>)((AsyncResult)result).Work).GetAwaiter().GetResult();

    public void CallBack() => callback?.Invoke(this);
}
