using System.Collections.Concurrent;
using System.ServiceModel;
using System.ServiceModel.Channels;
using System.ServiceModel.Description;
using System.ServiceModel.Dispatcher;

namespace Tests;

/// <summary>Hosts and proxies on the default node, and a record of the calls that arrive.</summary>
public abstract class WcfFixture : Fixture
{
    private readonly BlockingCollection<string> _calls = [];

    protected static ITill Client(string endpoint = "till") => new ChannelFactory<ITill>(endpoint).CreateChannel();

    protected static T Client<T>(string queue, Binding? binding = null) =>
        new ChannelFactory<T>(binding ?? new WaypostBinding(), new EndpointAddress(Address(queue))).CreateChannel();

    protected static string Address(string queue) => queue.Contains(":") ? queue : $"net.msmq://localhost/private/{queue}";

    protected static void AwaitCount(string queue, long count) => Eventually(() => new MessageQueue(queue).GetCount() == count);

    protected void Record(string call) => _calls.Add(call);

    /// <summary>The next calls that were recorded must be these.</summary>
    protected void Expect(params string[] calls) => Equal(calls, calls.Select(_ => NextCall()).ToList());

    protected string? NextCall() => _calls.TryTake(out var call, Patience) ? call : null;

    protected void ExpectNoMore() => Equal(0, _calls.Count);

    /// <summary>Opens a service that records each call, and then gives it to <paramref name="handle"/>.</summary>
    protected ServiceHost Host<T>(Action<string>? handle = null, Action<ServiceHost>? prepare = null)
    {
        Till.Handle = item =>
        {
            Record(item);
            handle?.Invoke(item);
        };
        var host = new ServiceHost(typeof(T));
        prepare?.Invoke(host);
        host.Open();
        return host;
    }
}

/// <summary>A program's own extensions of the dispatcher.</summary>
public sealed class Extensions : IEndpointBehavior, IDispatchMessageInspector, IErrorHandler, ICallContextInitializer
{
    public Action<Message> OnMessage { get; set; } = _ => { };

    public Action<Exception> OnError { get; set; } = _ => { };

    public Action AfterOperation { get; set; } = () => { };

    public bool ReceiveSynchronously { get; set; }

    public void AddTo(ServiceHost host) => host.Description.Endpoints[0].Behaviors.Add(this);

    public void ApplyDispatchBehavior(ServiceEndpoint endpoint, EndpointDispatcher endpointDispatcher)
    {
        endpointDispatcher.DispatchRuntime.MessageInspectors.Add(this);
        endpointDispatcher.ChannelDispatcher.ReceiveSynchronously = ReceiveSynchronously;
        endpointDispatcher.ChannelDispatcher.ErrorHandlers.Add(this);
        endpointDispatcher.DispatchRuntime.Operations.ToList().ForEach(operation => operation.CallContextInitializers.Add(this));
    }

    public object? AfterReceiveRequest(ref Message request, IClientChannel channel, InstanceContext instanceContext)
    {
        OnMessage(request);
        return null;
    }

    /// <summary>Says that the error is handled, which must not settle the call.</summary>
    public bool HandleError(Exception error)
    {
        OnError(error.GetBaseException());
        return true;
    }

    public object? BeforeInvoke(InstanceContext instanceContext, IClientChannel channel, Message message) => null;

    public void AfterInvoke(object correlationState) => AfterOperation();

    public void BeforeSendReply(ref Message reply, object correlationState)
    {
    }

    public void ProvideFault(Exception error, MessageVersion version, ref Message fault)
    {
    }

    public void AddBindingParameters(ServiceEndpoint endpoint, BindingParameterCollection bindingParameters)
    {
    }

    public void ApplyClientBehavior(ServiceEndpoint endpoint, ClientRuntime clientRuntime)
    {
    }

    public void Validate(ServiceEndpoint endpoint)
    {
    }
}
